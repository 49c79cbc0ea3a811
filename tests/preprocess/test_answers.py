import pytest

pytest.importorskip("pyarrow")

from gpuclust.frames.columns import ColumnType, Kind
from gpuclust.preprocess.answers import answer_scales


def ordered(*columns):
    types = [ColumnType(str(at), Kind.NOMINAL, tuple(sorted(each))) for at, each in enumerate(columns)]
    return [list(each.levels) for each in answer_scales(types)]


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly Disagree|Disagree|Neither agree nor disagree|Agree|Strongly Agree",
        "Disagree strongly|Disagree a little|Neutral|Agree a little|Agree strongly",
        "Very dissatisfied|Somewhat dissatisfied|Somewhat satisfied|Very satisfied",
        "very unlikely|unlikely|likely|very likely",
        "Not at all important|Slightly important|Important|Extremely important",
        "Not interested|Somewhat interested|Very interested",
        "Very difficult|Difficult|Easy|Very easy",
        "No, not rude at all|Yes, somewhat rude|Yes, very rude",
        "Never|Rarely|Sometimes|Often|Always",
        "Poor|Fair|Good|Very good|Excellent",
        "LOW|MEDIUM|HIGH",
    ],
)
def test_a_scale_gets_its_order(scale):
    levels = scale.split("|")
    assert ordered(levels) == ordered([*levels, "Don't know"]) == [levels]


@pytest.mark.parametrize("levels", ["red|green|blue", "yes|no", "agree|disagree", "good|very good|damaged"])
def test_other_categories_get_none(levels):
    assert ordered(levels.split("|")) == []


def test_an_answer_that_one_question_never_got_keeps_its_step():
    assert ordered(["Disagree", "Agree"], ["Neutral", "Agree"]) == [["Disagree", "Neutral", "Agree"]] * 2
