"""Rescoring n-best lists."""

import dataclasses
import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from lmjax.api.loading import load
from lmjax.api.model import Model
from lmjax.apps.judge import FORMS, choose_form, sentence_log_probs
from lmjax.apps.nbest import Utterance, from_record, keyed_lines, read_lists
from lmjax.apps.rescoring import MEASURES, USUAL_WEIGHT, Lists, Weights, compare, tuned
from lmjax.config.plugins import Plugins
from lmjax.config.schema import Serving
from lmjax.config.settings import as_paths
from lmjax.files import json_line, require_new, write_whole
from lmjax.interface import UserError
from lmjax.text.reading import Paths
from lmjax.text.records import Reading

log = logging.getLogger(__name__)

NBest: TypeAlias = Paths | Sequence[Mapping[str, Any]]
Form: TypeAlias = Literal["as-is", "lower", "capitalised", "sentence"]

RESULT_MARK = b'{"rescored": '


@dataclasses.dataclass(frozen=True)
class Rescored:
    """`figures` has such as `wer_before`, `wer` and `wer_oracle`, if there are references."""

    figures: dict[str, float]
    weight: float
    length_bonus: float
    form: str
    best: list[dict[str, Any]]  # for each list: its `id`, the `text` chosen, its `index`, and whether it is `rescored`

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("figures", ()):
            raise AttributeError(name)
        return self.figures[name]


def _read(given: Any, flag: str, references: Mapping[str, str], how: Reading) -> list[Utterance]:
    if isinstance(given, Sequence) and given and isinstance(given[0], Mapping):
        found = []
        for number, record in enumerate(given, start=1):
            try:
                found.append(from_record(record, number))
            except UserError as error:
                raise UserError(f"List {number}: {error}.") from None
    else:
        found = [each for path in as_paths(given) for each in read_lists(path, how)]
    if references:
        found = [dataclasses.replace(e, reference=references.get(str(e.id), e.reference)) for e in found]
    lacking = [each.id for each in found if each.reference is None]
    if lacking and (flag == "--tune" or references or len(lacking) < len(found)):
        raise UserError(
            f"{len(lacking)} of the {len(found)} lists of {flag}, as {lacking[0]}, lack a reference. See --references."
        )
    sides = [" ".join(each.texts[0] for each in found), " ".join(each.reference or "" for each in found)]
    if not lacking and sides[0].isupper() != sides[1].isupper() and sides[0].lower() != sides[0].upper():
        log.warning("The hypotheses of %s and their references differ in case, which counts as errors.", flag)
    if empty := [each.id for each in found for text in each.texts if not text]:
        log.warning(
            "%d hypotheses of %s are empty, as of %s. Each counts as a sentence of no words.",
            len(empty),
            flag,
            empty[0],
        )
    return found


def rescore(
    model: Model | str | os.PathLike[str],
    data: NBest,
    out: str | os.PathLike[str] | None = None,
    *,
    tune: NBest = (),
    references: Paths = (),
    metric: Literal["wer", "bleu"] = "wer",
    weight: float | None = None,
    length_bonus: float | None = None,
    form: Form | None = None,
    encoding: str = "utf-8",
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Mapping[str, Any] | None = None,
) -> Rescored:
    """Choose from each list by its score + `weight` x the model's log-probability + `length_bonus` x its words.

    `data` and `tune` are JSON lines, ESPnet folders or records. The two numbers are fitted on `tune`, if it is given.
    """
    given = [each for each in (weight, length_bonus) if each is not None]
    if (given and tune) or not all(map(math.isfinite, given)):
        raise UserError("Give --tune, or finite numbers for --weight and --length-bonus, but not both.")
    if metric not in MEASURES or form not in (None, *FORMS):
        raise UserError(f"--metric is {' or '.join(MEASURES)}, and --form is one of {', '.join(FORMS)}.")
    path = (
        require_new(out, "an earlier result", lambda path: path.read_bytes().startswith(RESULT_MARK)) if out else None
    )
    how = Reading(encoding)
    known = {key: text for each in as_paths(references) for key, text in keyed_lines(each, how).items()}
    utterances, tuning = _read(data, "--data", known, how), _read(tune, "--tune", known, how) if tune else []
    if not utterances:
        raise UserError("Give the n-best lists with --data.")
    seen = {(*each.texts, *each.scores) for each in tuning}
    if shared := sum((*each.texts, *each.scores) in seen for each in utterances):
        log.warning("%d lists are in both --data and --tune, which flatters the result.", shared)
    loaded = load(model, plugin=plugin, precision=precision, parallel=parallel)
    if not loaded.continues_prompts:
        raise UserError(f"{loaded.name} is a T5 model, which gives no probability to a text alone. Use another kind.")
    chosen = form or choose_form(loaded, [each.texts[0] for each in tuning or utterances])

    def scored(own: Sequence[Utterance]) -> Lists:
        return Lists(own, sentence_log_probs(loaded, [FORMS[chosen](text) for each in own for text in each.texts]))

    weights = tuned(lists := scored(tuning), MEASURES[metric](lists)) if tuning else None
    lists = scored(utterances)
    if weights is None:
        if weight is None:
            log.warning("With no --tune, the weight is %g, which suits scores in nats a sentence.", USUAL_WEIGHT)
        weight = USUAL_WEIGHT if weight is None else weight
        weights = Weights(weight, weight * lists.nats_a_word / 2 if length_bonus is None else length_bonus)
    figures = compare(lists, MEASURES[metric](lists), weights) if utterances[0].reference is not None else {}
    indices = (lists.best(lists.totals(*weights)) - lists.first_pass.starts).tolist()
    best = [
        {
            "rescored": index != each.scores.index(max(each.scores)),
            "id": each.id,
            "text": each.texts[index],
            "index": index,
        }
        for each, index in zip(utterances, indices, strict=True)
    ]
    if path:
        lines = map(json_line, best)
        loaded.from_lead(lambda: write_whole(path, "".join(lines).encode()))
    return Rescored(figures, *weights, chosen, best)
