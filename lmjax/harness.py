"""Any causal model as a model of lm-evaluation-harness: `python -m lmjax.harness --model lmjax …` is its command."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import lmjax
from lmjax.config.schema import Serving
from lmjax.interface import UserError, from_extra
from lmjax.text.formats import normalize

_base: Any = from_extra("lm_eval.api.model", "harness", "lmjax.harness").LM
_register: Any = importlib.import_module("lm_eval.api.registry").register_model

NEW_TOKENS = 256  # the harness's own default


@_register("lmjax")
class HarnessModel(_base):
    def __init__(self, pretrained: Any, precision: Serving = "float32", plugin: Any = (), **others: Any) -> None:
        """`pretrained` is a model, or what `lmjax.load` takes. The harness's batch size and device are not needed."""
        super().__init__()
        if unknown := others.keys() - {"batch_size", "max_batch_size", "device"}:
            raise UserError(f"The lmjax model takes pretrained, precision and plugin, not {min(unknown)}.")
        self.lmjax_model = lmjax.load(pretrained, precision=precision, plugin=plugin)
        self._window = self.lmjax_model.scorer.window  # refuses BERT and T5

    def loglikelihood(self, requests: Sequence[Any]) -> list[tuple[float, bool | None]]:
        found = self.lmjax_model.score_continuations([each.args for each in requests], greedy=True)
        return [(each.logprob, each.is_greedy) for each in found]

    def loglikelihood_rolling(self, requests: Sequence[Any]) -> list[float]:
        """In the harness's windows: side by side, but for the last, which reaches back to be full."""
        model, owners, texts, counts = self.lmjax_model, [], [], []
        for number, ids in enumerate(model.tokenizer.encode_each([normalize(each.args[0]) for each in requests])):
            started = np.append(np.int32(model.boundaries.start), ids)
            for first in range(0, len(ids), self._window):
                owners.append(number)
                texts.append(started[: first + self._window + 1][-self._window - 1 :])
                counts.append(min(self._window, len(ids) - first))
        nats = [each.logprob for each in model.score_tokens(texts, counts)] if texts else []
        return np.bincount(np.array(owners, int), nats, len(requests)).tolist()

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        answers = [""] * len(requests)
        by_options: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            by_options.setdefault(repr(request.args[1]), []).append(index)
        for indices in by_options.values():
            options = requests[indices[0]].args[1]
            is_drawn = options.get("do_sample", options.get("temperature", 0) > 0)
            made = self.lmjax_model.generate(
                [requests[index].args[0] for index in indices],
                max_new_tokens=options.get("max_gen_toks", options.get("max_new_tokens", NEW_TOKENS)),
                temperature=options.get("temperature", 1.0) if is_drawn else 0.0,
                **{
                    name: options[name] for name in ("top_k", "top_p", "min_p", "repetition_penalty") if name in options
                },
            )
            stops = [until] if isinstance(until := options.get("until") or [], str) else until
            for index, each in zip(indices, made, strict=True):
                answers[index] = min([each.text, *(each.text.split(stop)[0] for stop in stops if stop)], key=len)
        return answers


if __name__ == "__main__":
    importlib.import_module("lm_eval.__main__").cli_evaluate()
