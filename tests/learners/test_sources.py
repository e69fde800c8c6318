"""Every learner and check names its source, and the manual lists each paper that is named."""

import re
from pathlib import Path

import pytest

import cvxonline as co
from cvxonline.learners.bounds import theorems

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "theorems.md").read_text("utf-8")
LISTED = re.findall(r"^- (.+? \(\d{4}\))\. ", MANUAL, re.MULTILINE)
THEOREMS = [
    each
    for value in vars(theorems).values()
    for each in (value if type(value) is tuple else [value])
    if isinstance(each, theorems.Theorem)
]
KINDS = [
    kind
    for kind in map(vars(co).get, co.__all__)
    if isinstance(kind, type) and issubclass(kind, co.Learner | co.Mixer)
    if kind not in (co.Learner, co.Mixer, co.Ensemble)
]


def assert_listed(source):
    assert re.search(r"\d{4}|here", source)
    for paper in LISTED:
        source = source.replace(paper, "").replace(paper.replace(" (", ", "), "")
    assert not re.search(r"\d{4}", source)


def test_every_theorem_has_a_formula_and_a_listed_source():
    assert len(THEOREMS) > 40
    for theorem in THEOREMS:
        assert theorem.formula
        assert_listed(theorem.source)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_learner_and_mixer_has_a_listed_source(kind):
    (source,) = re.findall(r"Source: (.*)", kind.__doc__)
    assert_listed(source)
