"""A quick part of the study in benchmarks/soundness.py, and the study's own soundness."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from soundness_study.draws import Draw, exactly
from soundness_study.long_term import LongTermDraw
from soundness_study.settings import SettingsStudy
from soundness_study.study import EXCLUDED, Study
from soundness_study.truth import Minimum, least_squares

import cvxonline as co


def test_no_bracket_is_wrong_and_no_correct_learner_is_violated():
    found = Study()
    for seed in range(1, 21):
        found.add(Draw(seed))
    assert list(map(str, found.faults)) == []
    assert found.counts["checks: holds"] > 30
    assert found.counts["brackets within 1e-6"] >= 0.97 * found.counts["brackets"]


def test_no_correct_learner_is_violated_under_delay_noise_or_an_adversary():
    found = SettingsStudy()
    for seed in (2, 8, 11, 14, 27):
        found.add(Draw(seed))
    assert list(map(str, found.faults)) == []
    assert found.counts["checks: holds"] > 3


def test_no_learner_for_long_term_constraints_is_violated():
    found = Study()
    for seed in (14, 47):
        found.add(LongTermDraw(seed))
    assert list(map(str, found.faults)) == []
    assert found.counts["checks: holds"] > 15


@pytest.mark.parametrize("error", [1e-8, -1e-8])
def test_the_study_notices_a_bracket_that_is_slightly_wrong(error):
    draw, found = Draw(2).plain(), Study(with_runs=False)
    draw.problem = Draw(2).plain().problem  # The library's, which keeps the true factor.
    draw.factor *= 1 + error
    found.add(draw)
    assert found.counts[EXCLUDED] == found.counts["brackets"]


def test_multiplying_the_coordinates_into_the_data_rounds_nothing():
    draws = [draw for draw in map(Draw, range(300)) if draw.folded and draw.size < 6]
    assert {draw.columns.split()[0] for draw in draws} >= {"dummies", "collinear", "timestamps"}
    for draw in draws:
        own, (A, b) = draw.coordinates, map(exactly, draw.folded)
        assert (exactly(draw.A) @ exactly(own.shear) == A * exactly(own.units)).all()
        assert (exactly(draw.b) + exactly(draw.A) @ exactly(own.offsets) == b).all()


def test_least_squares_in_fractions():
    # A line through (0, 0), (1, 1), (2, 1), with the intercept twice.
    rows = exactly(np.array([[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 2, 1]]) / 4)
    assert least_squares(rows) == Fraction(1, 6) / 16
    draws = [draw for draw in map(Draw, range(200)) if draw.is_exact and draw.cuts is None]
    assert {draw.set for draw in draws} == {"whole space", "plane"}
    for draw in draws:
        minimum = Minimum(draw, range(draw.rounds))
        assert minimum.exact() == pytest.approx(minimum.solved(), rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("seed", [3407, 4160, 4543, 5464, 5674, 5918, 5976, 20075, 42272, 60393])
def test_uneven_units_put_no_learner_outside_a_set_or_off_its_leader(seed):
    found = Study()
    found.add(Draw(seed))
    assert list(map(str, found.faults)) == []
    assert found.counts["runs: violated"] == 0


@pytest.mark.parametrize("seed", [188, 10036, 11105, 20051])
def test_projections_are_members_and_reported_points_earn_a_tight_bracket(seed):
    found = Study(with_runs=False)
    found.add(Draw(seed))
    assert list(map(str, found.findings)) == []


def test_an_infimum_along_an_asymptote_has_a_lower_end():
    x = cp.Variable(2)
    best = co.Problem([cp.abs(x[1] + 1)], [cp.inv_pos(x[0]) <= x[1]]).dynamic_comparator
    assert 1 - 1e-9 < best.lower[0] <= 1


@pytest.mark.parametrize("seed", [13070, 20161])
def test_brackets_are_tight_on_a_cone_and_under_a_fee_that_mixes_entries(seed):
    found = Study(with_runs=False)
    found.add(Draw(seed))
    assert found.counts["brackets within 1e-6"] == found.counts["brackets"]


def test_a_start_where_the_loss_overflows_is_blamed():
    draw = Draw(20125)
    with pytest.raises(co.Error, match="overflows at the first decision"):
        draw.problem.run(co.OGD())
    near = draw.coordinates.from_unit_scale(draw.inside)
    assert draw.problem.run(co.OGD(), x0=near).total_loss < 100


def test_a_small_set_is_found_from_millions_of_its_widths_away():
    draw = Draw(3034)
    for t, domain in enumerate(draw.problem.domains):
        centre = draw.coordinates.to_unit_scale(domain.center)
        assert Minimum(draw, [t]).admits(centre[None], 0.0)


def test_columns_too_near_for_a_hessian_do_not_make_newton_violated():
    result = Draw(13092).problem.run(co.OMNU())
    assert "violated" not in [check.verdict for check in result.certificate.checks]
