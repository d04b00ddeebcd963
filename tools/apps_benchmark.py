"""Word vectors beside gensim, and rescoring and ViT beside transformers."""

import functools
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np

import lmjax
from lmjax.apps.judge import FORMS
from lmjax.apps.nbest import read_lists
from lmjax.apps.pictures import ImageEncoder, find_pictures
from lmjax.text.records import Reading
from lmjax.threads import cpu_cores
from tools.measuring import Peer, run_sections

GPT2, VIT = "openai-community/gpt2", "google/vit-base-patch16-224"
TESTED_WORDS = 30_000


@dataclass
class Benchmark:
    text: Path | None = None
    """For vectors: words between spaces, a sentence a line."""
    analogies: Path | None = None
    """questions-words.txt."""
    nbest: Path | None = None
    pictures: Path | None = None
    torch_python: str = ""
    """A Python with PyTorch and transformers."""
    methods: tuple[Literal["skip-gram", "cbow"], ...] = ("skip-gram", "cbow")
    rounds: int = 2
    sections: tuple[Literal["vectors", "rescoring", "vit"], ...] = ("vectors", "rescoring", "vit")
    scratch: Path = field(init=False)

    def vectors(self) -> None:
        """gensim is timed on its training alone, from a file, which is its fastest way; lmjax on its reading too."""
        import gensim

        assert self.text and self.analogies
        for method in self.methods:
            ours = lmjax.train_vectors(self.text, method=method, raw=True, quiet=True)
            theirs = gensim.models.Word2Vec(sg=int(method == "skip-gram"), sample=1e-4, alpha=0.05, workers=cpu_cores())
            theirs.build_vocab(corpus_file=str(self.text))
            started, words = time.perf_counter(), theirs.corpus_total_words
            theirs.train(corpus_file=str(self.text), total_words=words, epochs=5)
            rates = ours.details["words_per_second"], 5 * words / (time.perf_counter() - started)
            both = ours, lmjax.WordVectors(theirs.wv.index_to_key, theirs.wv.vectors)
            for name, rate, each in zip(("lmjax", "gensim"), rates, both, strict=True):
                total = each.analogies(self.analogies, words=TESTED_WORDS)[-1]
                print(
                    f"{method}, {name}: {rate:,.0f} words/s, {total.accuracy:.1%} of {total.covered:,} analogies",
                    flush=True,
                )

    def rescoring(self) -> None:
        """Every fortieth list. transformers scores the hypotheses in batches of 32, sorted by length."""
        lists, peer = read_lists(str(self.nbest), Reading())[::40], Peer(self.torch_python, "inference_peer.py")
        records = [{"hypotheses": [{"text": text, "score": 0} for text in each.texts]} for each in lists]
        texts = [FORMS["sentence"](text) for each in lists for text in each.texts]
        for precision in ("float32", "bfloat16"):
            model: Any = lmjax.load(GPT2, precision=precision)  # type: ignore[arg-type]
            ours, turns = functools.partial(lmjax.rescore, model, records, weight=1, form="sentence"), []
            ours()  # compiles
            for _ in range(self.rounds):
                started = time.perf_counter()
                ours()
                seconds = time.perf_counter() - started
                turns.append((seconds, peer.ask(peer="transformers", name=GPT2, precision=precision, texts=texts)))
            own, theirs = (len(texts) / median(each) for each in zip(*turns, strict=True))
            print(f"{precision}: lmjax {own:.0f} and transformers {theirs:.0f} hypotheses/s", flush=True)

    def vit(self) -> None:
        paths, encoder = find_pictures([str(self.pictures)])[:4], ImageEncoder(VIT)
        theirs = Peer(self.torch_python, "task_peer.py").ask(job="image_states", name=VIT, paths=list(map(str, paths)))
        ours = encoder.states(np.stack(list(map(encoder.pixels, paths))))
        print(f"ViT, from the files to every token's last state: within {np.abs(ours - np.array(theirs)).max():.1e}")


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
