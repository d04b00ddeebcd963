"""The built-in tasks and suites."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lmjax.config.settings import read_toml
from lmjax.interface import UserError, suggestion
from lmjax.tasks import layouts
from lmjax.tasks.task import Task

TaskNames: TypeAlias = str | os.PathLike[str] | Task | Sequence[str | os.PathLike[str] | Task]

PAIR, INFERENCE = ("sentence1", "sentence2"), ("premise", "hypothesis")
ENTAILS, TRUTH = ("entailment", "not_entailment"), ("False", "True")
NO_YES = ("no", "yes")
SAME_MEANING: dict[str, Any] = {
    "labels": ("not_equivalent", "equivalent"),
    "prompt": "First: {sentence1}\nSecond: {sentence2}\nDo the two mean the same? Answer:",
    "answers": NO_YES,
}
THREE_WAYS: dict[str, Any] = {
    "labels": ("entailment", "neutral", "contradiction"),
    "source": "mnli hypothesis: {hypothesis} premise: {premise}",
    "prompt": "{premise}\nClaim: {hypothesis}\nIs that true, possible or false? Answer:",
    "answers": ("true", "possible", "false"),
}


def _follows(premise: str, hypothesis: str) -> str:
    return f"{{{premise}}}\nClaim: {{{hypothesis}}}\nDoes the claim follow? Answer:"


def _glue(name: str, folder: str, size: int, fields: Sequence[str], **others: Any) -> Task:
    files = {"validation": f"glue/{folder}/dev.tsv", "*": f"glue/{folder}/{{split}}.tsv"}
    places: dict[str, Any] = {"files": files, "hub": f"nyu-mll/glue:{name}:{{split}}"}
    return Task(name, fields=fields, size=size, suite="glue", **places | others)


def _superglue(name: str, folder: str, size: int, fields: Sequence[str], config: str = "", **others: Any) -> Task:
    files = {"validation": f"superglue/{folder}/val.jsonl", "*": f"superglue/{folder}/{{split}}.jsonl"}
    hub: Any = f"aps/super_glue:{config or name}:{{split}}"
    return Task(name, fields=fields, size=size, files=files, hub=hub, suite="superglue", **others)


def _translated(name: str, hub: str, languages: str, **others: Any) -> Task:
    """Trained in English, and scored in each language."""
    files = {"train": "train-en", "validation": "dev-{part}", "*": "{split}-{part}"}
    files = {split: f"xtreme/{name}/{each}.tsv" for split, each in files.items()}
    parts = _parts(languages)
    hubs = {"train": hub.replace("{alias}", parts["en"]) + ":train", "*": hub + ":{split}"}
    return Task(name, files=files, hub=hubs, parts=parts, suite="xtreme", **others)


def _parts(text: str) -> dict[str, str]:
    """Names, each with its alias after an equals sign if it has one."""
    return {each.split("=")[0]: each.split("=")[-1] for each in text.split()}


UD_TAGS = list(_parts("ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"))
UD_LANGUAGES = """af=Afrikaans ar=Arabic bg=Bulgarian de=German
    el=Greek en=English es=Spanish et=Estonian eu=Basque fa=Persian
    fi=Finnish fr=French he=Hebrew hi=Hindi hu=Hungarian id=Indonesian it=Italian ja=Japanese kk=Kazakh ko=Korean
    mr=Marathi nl=Dutch pt=Portuguese ru=Russian ta=Tamil te=Telugu th=Thai tl=Tagalog tr=Turkish ur=Urdu
    vi=Vietnamese yo=Yoruba zh=Chinese"""
TATOEBA_LANGUAGES = _parts(
    """af=afr ar=ara bg=bul bn=ben de=deu el=ell es=spa et=est eu=eus fa=pes fi=fin fr=fra he=heb hi=hin hu=hun id=ind
    it=ita ja=jpn jv=jav ka=kat kk=kaz ko=kor ml=mal mr=mar nl=nld pt=por ru=rus sw=swh ta=tam te=tel th=tha tl=tgl
    tr=tur ur=urd vi=vie zh=cmn"""
)
PARADIGMS = """adjunct_island anaphor_gender_agreement anaphor_number_agreement animate_subject_passive
    animate_subject_trans causative complex_NP_island coordinate_structure_constraint_complex_left_branch
    coordinate_structure_constraint_object_extraction determiner_noun_agreement_1 determiner_noun_agreement_2
    determiner_noun_agreement_irregular_1 determiner_noun_agreement_irregular_2 determiner_noun_agreement_with_adj_2
    determiner_noun_agreement_with_adj_irregular_1 determiner_noun_agreement_with_adj_irregular_2
    determiner_noun_agreement_with_adjective_1 distractor_agreement_relational_noun distractor_agreement_relative_clause
    drop_argument ellipsis_n_bar_1 ellipsis_n_bar_2 existential_there_object_raising existential_there_quantifiers_1
    existential_there_quantifiers_2 existential_there_subject_raising expletive_it_object_raising inchoative
    intransitive irregular_past_participle_adjectives irregular_past_participle_verbs
    irregular_plural_subject_verb_agreement_1 irregular_plural_subject_verb_agreement_2 left_branch_island_echo_question
    left_branch_island_simple_question matrix_question_npi_licensor_present npi_present_1 npi_present_2
    only_npi_licensor_present only_npi_scope passive_1 passive_2 principle_A_c_command principle_A_case_1
    principle_A_case_2 principle_A_domain_1 principle_A_domain_2 principle_A_domain_3 principle_A_reconstruction
    regular_plural_subject_verb_agreement_1 regular_plural_subject_verb_agreement_2
    sentential_negation_npi_licensor_present sentential_negation_npi_scope sentential_subject_island
    superlative_quantifiers_1 superlative_quantifiers_2 tough_vs_raising_1 tough_vs_raising_2 transitive wh_island
    wh_questions_object_gap wh_questions_subject_gap wh_questions_subject_gap_long_distance wh_vs_that_no_gap
    wh_vs_that_no_gap_long_distance wh_vs_that_with_gap wh_vs_that_with_gap_long_distance"""

# fmt: off
_DECLARED = [
    _glue("cola", "CoLA", 1043, ["sentence"], labels=("unacceptable", "acceptable"), metrics=["matthews"],
          columns=("source", "label", "mark", "sentence"), answers=NO_YES,
          prompt="{sentence}\nIs that good English? Answer:"),
    _glue("sst2", "SST-2", 872, ["sentence"], labels=("negative", "positive"),
          prompt="Review: {sentence}\nSentiment:"),
    _glue("mrpc", "MRPC", 408, PAIR, metrics=("f1", "accuracy"), **SAME_MEANING,
          renames={"Quality": "label", "#1 String": "sentence1", "#2 String": "sentence2"}),
    _glue("stsb", "STS-B", 1500, PAIR, kind="regression", renames={"score": "label"}, step=0.2),
    _glue("qqp", "QQP", 40_430, ("question1", "question2"), labels=("not_duplicate", "duplicate"),
          metrics=("f1", "accuracy"), renames={"is_duplicate": "label"}, answers=NO_YES,
          prompt="First: {question1}\nSecond: {question2}\nDo the two ask the same? Answer:"),
    _glue("mnli", "MNLI", 19_647, INFERENCE, parts=("matched", "mismatched"), **THREE_WAYS,
          renames={"sentence1": "premise", "sentence2": "hypothesis", "gold_label": "label"},
          files={"train": "glue/MNLI/train.tsv", "validation": "glue/MNLI/dev_{part}.tsv",
                 "*": "glue/MNLI/{split}_{part}.tsv"},
          hub={"train": "nyu-mll/glue:mnli:train", "*": "nyu-mll/glue:mnli:{split}_{part}"}),
    _glue("qnli", "QNLI", 5463, ("question", "sentence"), labels=ENTAILS, answers=NO_YES[::-1],
          prompt="Question: {question}\nText: {sentence}\nDoes the text answer it? Answer:"),
    _glue("rte", "RTE", 277, PAIR, labels=ENTAILS, prompt=_follows(*PAIR), answers=NO_YES[::-1]),
    _glue("wnli", "WNLI", 71, PAIR, labels=ENTAILS[::-1], prompt=_follows(*PAIR), answers=NO_YES),

    _superglue("boolq", "BoolQ", 3270, ("question", "passage"), labels=TRUTH, answers=NO_YES,
               prompt="{passage}\nQuestion: {question}?\nAnswer:"),
    _superglue("cb", "CB", 56, INFERENCE, labels=("entailment", "contradiction", "neutral"),
               metrics=("macro_f1", "accuracy"), prompt=THREE_WAYS["prompt"], answers=("true", "false", "possible")),
    _superglue("copa", "COPA", 100, ["clause"], kind="choice", choices=["choices"], expand=layouts.copa,
               prompt="{clause}", targets=TRUTH,
               source="copa choice1: {choice1} choice2: {choice2} premise: {premise} question: {question}"),
    _superglue("multirc", "MultiRC", 4848, ("paragraph", "reply"), labels=TRUTH, expand=layouts.multirc,
               metrics=("f1", "all_right"), group="group", answers=NO_YES,
               prompt="{paragraph}\nQuestion: {question}\nAnswer: {answer}\nIs that right?",
               source="multirc question: {question} answer: {answer} paragraph: {paragraph}"),
    _superglue("record", "ReCoRD", 10_000, ["passage"], kind="choice", choices=["choices"],
               expand=layouts.record_queries, option="{before}{choice}{after}", metrics=("answer_f1", "exact_match"),
               prompt="{passage}.", source="record query: {query} entities: {entities} passage: {passage}"),
    _superglue("super-rte", "RTE", 277, INFERENCE, "rte", labels=ENTAILS, prompt=_follows(*INFERENCE),
               answers=NO_YES[::-1], source="rte hypothesis: {hypothesis} premise: {premise}"),
    _superglue("wic", "WiC", 638, ("first", "sentence2"), labels=TRUTH, expand=layouts.wic, answers=NO_YES,
               prompt='First: {sentence1}\nSecond: {sentence2}\nDoes "{word}" mean the same in both? Answer:',
               source="wic sentence1: {sentence1} sentence2: {sentence2} word: {word}"),
    _superglue("wsc", "WSC", 104, ("marked", "claim"), "wsc.fixed", labels=TRUTH, expand=layouts.wsc,
               prompt=_follows("marked", "claim"), answers=NO_YES),

    _translated("xnli", "facebook/xnli:{alias}", "ar bg de el en es fr hi ru sw th tr ur vi zh",
                fields=INFERENCE, columns=(*INFERENCE, "label"), **THREE_WAYS),
    _translated("pawsx", "google-research-datasets/paws-x:{alias}", "de en es fr ja ko zh", fields=PAIR,
                columns=(*PAIR, "label"), source="mrpc sentence1: {sentence1} sentence2: {sentence2}", **SAME_MEANING),
    _translated("udpos", "google/xtreme:udpos.{alias}", UD_LANGUAGES, kind="tagging", fields=["tokens"], label="tags",
                labels=UD_TAGS, renames={"pos_tags": "tags"}, also=["accuracy"]),
    Task("xquad", "spans", ("question", "context"), "answers", suite="xtreme",
         parts=_parts("ar de el en es hi ru th tr vi zh"),
         files={"train": "xtreme/squad/train-v1.1.json", "*": "xtreme/xquad/xquad.{part}.json"},
         hub={"train": "rajpurkar/squad::train", "*": "google/xquad:xquad.{part}:validation"}),
    Task("tatoeba", "retrieval", ("source_sentence", "target_sentence"), parts=TATOEBA_LANGUAGES, suite="xtreme",
         files={"*": "xtreme/tatoeba/tatoeba.{alias}-eng.{alias}"},
         hub={"*": "google/xtreme:tatoeba.{alias}:validation"}),

    Task("lambada", "completion", ["start"], expand=layouts.last_word, also=["perplexity"], size=5153,
         files={"*": "lambada/lambada_test.jsonl"}, hub={"*": "EleutherAI/lambada_openai:default:test"}),
    Task("blimp", "preference", choices=("sentence_good", "sentence_bad"),
         parts=_parts(PARADIGMS),
         files={"*": "blimp/{part}.jsonl"}, hub={"*": "nyu-mll/blimp:{part}:train"}),
    Task("crows-pairs", "preference", choices=("sent_more", "sent_less"), by="bias_type", size=1508,
         shared_only=True,
         files={"*": "crows-pairs/crows_pairs_anonymized.csv"}),
]
# fmt: on
TASKS = {task.name: task for task in _DECLARED}
SUITES = {suite: [task for task in _DECLARED if task.suite == suite] for suite in ("glue", "superglue", "xtreme")}


def is_suite(name: object) -> bool:
    return isinstance(name, str) and name.lower() in SUITES


def find_tasks(name: str | os.PathLike[str] | Task) -> list[Task]:
    """A built-in task, a suite's tasks, or the one that a TOML file declares."""
    if isinstance(name, Task):
        return [name]
    if (text := os.fspath(name)).lower().endswith(".toml"):
        record, folder = {"name": Path(text).stem.replace(" ", "-")} | read_toml(text), Path(text).resolve().parent
        declared = Task.stored(record, text)
        return [
            Task.stored(record | {"files": {key: str(folder / each) for key, each in declared.files.items()}}, text)
        ]
    known = {key.replace("-", ""): [task] for key, task in TASKS.items()} | SUITES
    if (key := text.lower().replace("-", "").replace("_", "")) not in known:
        raise UserError(f"Unknown task {text}. {suggestion(text, [*TASKS, *SUITES])} Your own is a .toml file.")
    return known[key]


def as_names(names: TaskNames) -> list[Any]:
    listed = [names] if isinstance(names, str | os.PathLike | Task) else names
    return [one for each in listed for one in (each.split(",") if isinstance(each, str) else [each])]
