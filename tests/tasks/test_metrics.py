import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as oracle

from lmjax import Task
from lmjax.tasks.catalog import SUITES, TASKS
from lmjax.tasks.metrics import chunks, estimate
from lmjax.tasks.results import suite_average, task_result
from lmjax.tasks.task import Example, Prediction


def paired(true, said, groups=None):
    return [
        (Example(("",), label, (), {"group": groups and groups[index]}), Prediction(guess))
        for index, (label, guess) in enumerate(zip(true, said, strict=True))
    ]


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10_000), st.integers(2, 40), st.sampled_from(["ab", "abcd"]))
def test_classes_agree_with_scikit_learn(seed, count, labels):
    true, said = np.random.default_rng(seed).choice(list(labels), (2, count)).tolist()
    expected = {
        "accuracy": oracle.accuracy_score(true, said),
        "macro_f1": oracle.f1_score(true, said, average="macro"),
        "f1": oracle.f1_score(true, said, labels=["b"], average="macro"),
        "matthews": oracle.matthews_corrcoef(true, said),
    }
    task = Task("t", labels=list(labels))
    assert {name: estimate(task, name, paired(true, said)).value for name in expected} == pytest.approx(expected)


@given(st.integers(0, 10_000))
def test_correlations_agree_with_scipy(seed):
    true, noise = np.random.default_rng(seed).integers(6, size=(2, 30)) + 1e6
    found = [estimate(TASKS["stsb"], name, paired(true, true + noise)).value for name in ("pearson", "spearman")]
    assert found == pytest.approx([stats.pearsonr(true, true + noise)[0], stats.spearmanr(true, true + noise)[0]])


def test_standard_errors_are_the_spread_of_repeated_samples():
    random, task = np.random.default_rng(0), Task("t", labels=["a", "b"])

    def sample():
        true = random.random(300) < 0.3
        return paired(*(np.where(each, "b", "a").tolist() for each in (true, true ^ (random.random(300) < 0.2))))

    for name in ("accuracy", "f1", "matthews"):
        found = [estimate(task, name, sample()) for _ in range(200)]
        assert np.mean([each.error for each in found]) == pytest.approx(np.std([e.value for e in found]), rel=0.15)
    pairs = sample()
    right = [each.label == said.label for each, said in pairs]
    assert estimate(task, "accuracy", pairs).error == pytest.approx(stats.sem(right))


def test_multirc_is_f1_over_answers_and_exact_match_over_questions():
    true, said = ([str(bool(int(each))) for each in row] for row in ("1101001", "1100011"))
    found = task_result(TASKS["multirc"], {"": paired(true, said, "aabbccc")}, "")
    assert (found.metrics["f1"].value, found.metrics["all_right"].value) == pytest.approx((3 / 4, 1 / 3))
    assert found.score.value == pytest.approx((3 / 4 + 1 / 3) / 2)


@pytest.mark.parametrize(
    ("answers", "said", "f1", "exact"),
    [
        (["The Denver Broncos"], "denver  broncos!", 1, 1),
        (["Carolina Panthers", "Panthers of the south"], "the south Panthers", 0.8, 0),
        (["x y y"], "y y y z", 4 / 7, 0),
        (["1,000"], "1000", 1, 1),
        (["theatre"], "atre", 0, 0),
        (["the"], "a", 0, 1),  # as SQuAD 1.1's script has it
    ],
)
def test_answers_are_compared_as_squad_and_record_define(answers, said, f1, exact):
    record = [(Example(("",), tuple(range(1, len(answers) + 1)), (said, *answers), {}), Prediction(said, choice=0))]
    for name, pairs in (("xquad", paired([answers], [said])), ("record", record)):
        found = [estimate(TASKS[name], metric, pairs).value for metric in ("answer_f1", "exact_match")]
        assert found == pytest.approx([f1, exact])


def test_chunks_are_those_of_conll():
    tags = ["B-PER", "I-PER", "B-PER", "O", "I-LOC", "I-ORG", "S-ORG", "B-ORG", "E-ORG", "I-ORG"]
    expected = {
        ("PER", 0, 2),
        ("PER", 2, 3),
        ("LOC", 4, 5),
        ("ORG", 5, 6),
        ("ORG", 6, 7),
        ("ORG", 7, 9),
        ("ORG", 9, 10),
    }
    assert chunks(tags) == expected
    assert chunks(["NOUN", "NOUN", "SYM", "SYM", "X"]) == {("NOUN", 0, 2), ("SYM", 2, 3), ("SYM", 3, 4), ("X", 4, 5)}


def test_translations_of_one_set_are_not_counted_as_independent():
    pairs = paired(["entailment"] * 20, ["entailment"] * 15 + ["neutral"] * 5)
    alone, twice = (task_result(TASKS["xnli"], dict.fromkeys(names, pairs), "") for names in (["en"], ["en", "de"]))
    assert alone.score == twice.score == twice.parts["de"].score
    average = suite_average("xtreme", SUITES["xtreme"], {"xnli": twice})
    assert (average.score.value, average.partial) == (0.75, "1 of 5 tasks")
