"""A quick part of the study in benchmarks/soundness.py."""

import runpy
from pathlib import Path

import pytest

SOUNDNESS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "soundness.py"))


@pytest.mark.parametrize("first", [0, 24])
def test_no_bracket_is_wrong_and_no_correct_learner_is_violated(first):
    found = SOUNDNESS["study"](range(first, first + len(SOUNDNESS["LOSSES"])))
    assert found.faults == []
    assert found.counts["checks: holds"] > 100
    assert found.counts["brackets that the solver came within 1e-6 of"] == found.counts["brackets"]
    assert found.counts["rounds on bounded sets: wider"] == 0


def test_the_study_notices_a_bracket_that_is_slightly_wrong():
    draw, found = SOUNDNESS["Draw"](2), SOUNDNESS["Study"]()
    draw.factor *= 1 + 1e-8 * bool(draw.problem)
    found.add(draw)
    assert found.counts["wrong brackets"] == found.counts["brackets"]
