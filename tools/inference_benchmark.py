"""Time decoding, scoring and embedding with published models, in turns with transformers, CTranslate2 and llama.cpp."""

import functools
import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal

import lmjax
from lmjax.text.reading import read_lines
from lmjax.threads import cpu_cores
from tools.measuring import LMJAX, Peer, run_sections

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
PROMPT = "The history of the city of Prague begins"
Section = Literal["short", "long", "translation", "reading", "first_token"]
loaded: Any = functools.cache(lmjax.load)


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@dataclass
class Benchmark:
    torch_python: str
    """A Python with PyTorch, transformers and CTranslate2."""
    sentences: Path
    """English, one sentence a line."""
    llama_bench: Path | None = None
    """llama.cpp's llama-batched-bench."""
    gguf: tuple[Path, ...] = ()
    """GPT-2 for it, in float32 and then in Q8_0."""
    rounds: int = 3
    sections: tuple[Section, ...] = ("short", "long", "translation", "reading", "first_token")
    scratch: Path = field(init=False)

    @functools.cached_property
    def _ask(self) -> Callable[..., float]:
        return Peer(self.torch_python, "inference_peer.py").ask

    def _llama(self, file: Path, prompt: int, new_tokens: int, rows: int) -> float:
        flags = {
            "-m": file,
            "-npp": prompt,
            "-ntg": new_tokens,
            "-npl": rows,
            "-t": cpu_cores(),
            "--output-format": "jsonl",
        }
        flags["-c"] = rows * max(256, prompt + new_tokens)
        words = [str(self.llama_bench), *(str(word) for pair in flags.items() for word in pair)]
        printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
        return float(json.loads(next(line for line in printed.splitlines() if line.startswith("{")))["t"])

    def _race(self, title: str, amount: int, racers: dict[str, Callable[[], float]], rounds: int) -> None:
        """lmjax compiles in a first turn that does not count."""
        for name, racer in racers.items():
            _ = name.startswith("lmjax") and racer()
        turns = [[racer() for racer in racers.values()] for _ in range(rounds)]
        rates = (f"{name} {amount / median(seconds):,.1f}" for name, *seconds in zip(racers, *turns, strict=True))
        print(f"{title}: {', '.join(rates)}", flush=True)

    def _decoding(self, title: str, name: str, texts: list[str], new_tokens: int, beams: int, rounds: int) -> None:
        racers: dict[str, Callable[[], float]] = {}
        job = {"name": name, "texts": texts, "new_tokens": new_tokens, "beams": beams}
        for index, precision in enumerate(("float32", "int8")):
            model = loaded(name, precision=precision)
            generate = functools.partial(model.generate, texts, max_new_tokens=new_tokens, temperature=0, beams=beams)
            assert name == T5 or all(each.tokens == new_tokens for each in generate())
            racers[f"lmjax {precision}"] = functools.partial(_timed, generate)
            racers[f"CTranslate2 {precision}"] = functools.partial(
                self._ask, peer="ctranslate2", precision=precision, **job
            )
            if self.gguf and beams == 1 and name == GPT2:
                sizes = len(model.tokenizer.encode(texts[0])), new_tokens, len(texts)
                racers[f"llama.cpp {precision}"] = functools.partial(self._llama, self.gguf[index], *sizes)
            own = ("float32", "bfloat16")[index]  # transformers has no 8-bit GPT-2 for a CPU
            racers[f"transformers {own}"] = functools.partial(self._ask, peer="transformers", precision=own, **job)
        self._race(title, len(texts) * (1 if name == T5 else new_tokens), racers, rounds)

    def short(self) -> None:
        for title, rows, beams in (("Batch 1", 1, 1), ("Batch 16", 16, 1), ("Beam 4", 1, 4)):
            self._decoding(f"{title}, tokens/s", GPT2, [PROMPT] * rows, 64, beams, self.rounds)

    def long(self) -> None:
        tokenizer = loaded(GPT2, precision="float32").tokenizer
        prompt = tokenizer.decode(tokenizer.encode(" ".join(read_lines(str(self.sentences))[:200]))[:500])
        self._decoding("500 tokens in and 512 out, tokens/s", GPT2, [f"{prompt} {PROMPT}"], 512, 1, 1)

    def translation(self) -> None:
        texts = [f"translate English to German: {each}" for each in read_lines(str(self.sentences))[:8]]
        self._decoding("T5 beam 4, sentences/s", T5, texts, 128, 4, self.rounds)

    def reading(self) -> None:
        texts = read_lines(str(self.sentences))[:200]
        for name, verb in ((GPT2, "score"), (BERT, "embed")):
            racers: dict[str, Callable[[], float]] = {}
            for precision in ("float32", "bfloat16"):
                work = functools.partial(getattr(loaded(name, precision=precision), verb), texts)
                racers[f"lmjax {precision}"] = functools.partial(_timed, work)
                racers[f"transformers {precision}"] = functools.partial(
                    self._ask, peer="transformers", name=name, precision=precision, texts=texts
                )
            self._race(f"{verb}, sentences/s", len(texts), racers, 1 + self.rounds // 2)

    def first_token(self) -> None:
        def seconds() -> float:
            started = time.perf_counter()
            with subprocess.Popen(
                [*LMJAX, "generate", GPT2, "--prompt", PROMPT, "--max-new-tokens=8"], stdout=subprocess.PIPE
            ) as process:
                assert process.stdout and process.stdout.read(len(PROMPT) + 1)
                return time.perf_counter() - started

        print(f"First token, in successive commands: {', '.join(f'{seconds():.1f} s' for _ in range(3))}")


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
