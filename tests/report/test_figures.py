"""Figures draw the result's own numbers, and users' names stay text."""

import subprocess
import sys
from dataclasses import dataclass
from html.parser import HTMLParser

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support.streams import stream

import cvxonline as co

pytestmark = pytest.mark.oldest

NASTY = r"_<script>&$\frac{$"
CURVES = {
    "dynamic_regret": "dynamic regret",
    "static_regret": "regret against the whole run's best point",
}
CENTRES = 2 * np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture
def ax():
    return Figure().subplots()


def tracking(index=None, name="x", constraints=lambda x: [cp.norm1(x) <= 1]):
    x, c = cp.Variable(2, name=name), cp.Parameter(2)
    return co.Problem(cp.sum_squares(x - c), constraints(x), data={c: pd.DataFrame(CENTRES, index)})


def drawn(ax):
    return {line.get_label().split(" (↑")[0]: line.get_ydata() for line in ax.lines}


def test_regret_lies_under_its_tightest_bound(ax):
    result = tracking().run(co.OGD())
    assert result.plot(ax, vacuous=True) is ax
    for measure in ("static_regret", "dynamic_regret"):
        checks = [c for c in result.certificate.checks if c.measure == measure and c.bound]
        best = min(checks, key=lambda check: check.bound)
        assert_array_equal(drawn(ax)[CURVES[measure]], result.regret_curve(measure))
        label = "vacuous " * best.is_vacuous + f"bound: {best.theorem}"
        assert_array_equal(drawn(ax)[label], best.curve)
        assert best.is_vacuous == (measure == "dynamic_regret")
        assert (label in drawn(result.plot(Figure().subplots()))) != best.is_vacuous


def test_the_curve_under_previous_says_what_it_is_against(ax, tmp_path):
    x, centre = cp.Variable(2), cp.Parameter(2)
    loss = cp.sum_squares(x - centre) + cp.sum_squares(x - co.previous(x, initial=0))
    co.Problem(loss, data={centre: CENTRES[:4]}).run(co.OGD()).save(tmp_path / "result.npz")
    co.load(tmp_path / "result.npz").plot(ax=ax, measure="dynamic_regret")
    assert "regret against the whole run's best sequence" in drawn(ax)


def test_a_regret_that_is_undefined_is_left_out(ax):
    x, c = cp.Variable(), cp.Parameter()
    result = co.Problem(cp.square(x), [x >= c, x <= c + 1], data={c: [0, 2.0]}).run(co.OGD())
    assert list(drawn(result.plot(ax))) == ["dynamic regret"]


def test_gaps_and_their_mean(ax):
    result = tracking().run(co.OGD())
    lines, gaps = drawn(result.plot_gaps(ax, measure="static_regret")), result.gaps("static_regret")
    assert_array_equal(lines["each round"], gaps)
    assert_allclose(lines["mean of the last 2 rounds"], (gaps[1:] + gaps[:-1]) / 2)


@dataclass(frozen=True)
class Still(co.OGD):
    def update(self, state, loss, context):
        return state


@pytest.mark.parametrize("measure", ["dynamic_regret", "static_regret"])
def test_the_slope_of_a_linear_regret_is_one(measure, ax):
    x = cp.Variable()
    result = co.Problem([cp.square(x - 3)] * 50).run(Still())
    lines = drawn(result.plot_growth(ax, measure=measure))
    assert_allclose(lines["slope 1.00, fitted to rounds 5 to 50"], [45, 450])
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


def test_decisions_are_drawn_over_the_set(ax):
    problem = tracking()
    result = problem.run(co.OGD())
    lines = drawn(result.plot_decisions(ax))
    assert_array_equal(lines["decisions"], result.decisions[:, 1])
    assert_array_equal(lines["minimisers"], problem.dynamic_comparator.points[:, 1])
    x, y = ax.patches[0].get_xy().T
    assert abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 == pytest.approx(2.0)


def test_weights_add_up(ax):
    x, c = cp.Variable(12), cp.Parameter(12)
    data = {c: np.random.default_rng(0).normal(size=(9, 12))}
    result = co.Problem(c @ x, [x >= 0, cp.sum(x) == 1], data=data).run(co.OGD(step=0.05))
    labels = result.plot_weights(ax, names="abcdefghijkl").get_legend_handles_labels()[1]
    assert len(labels) == 8 and labels[-1] == "5 others"
    assert_allclose(ax.get_ylim(), [0, 1], atol=1e-12)
    with pytest.raises(co.Error, match="2 names, but the decision has 12"):
        result.plot_weights(ax, names=["a", "b"])


def test_a_comparison_has_a_band_and_a_style_for_each_learner(ax):
    comparison = co.compare(
        lambda seed: stream(seed=seed).problem, [co.OGD(), co.OGD(0.1)], seeds=3
    )
    curves = np.array([comparison["OGD()", seed].regret_curve() for seed in range(3)])
    assert_allclose(drawn(comparison.plot(ax))["OGD()"], curves.mean(axis=0))
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 16, 1]) == {curves[:, -1].min(), curves[:, -1].max()}
    assert len({(line.get_linestyle(), line.get_marker()) for line in ax.lines}) == 2


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-05-01", periods=60, freq="h", tz="Asia/Tokyo"),
        pd.period_range("2001-01", periods=60, freq="M"),
        pd.Index(pd.date_range("2024-05-01", periods=60).date),
    ],
)
def test_dates_go_on_the_axis(index, ax):
    tracking(index).run(co.OGD()).plot(ax)
    assert isinstance(ax.xaxis.get_major_formatter(), dates.ConciseDateFormatter)
    first = index.to_timestamp()[0] if isinstance(index, pd.PeriodIndex) else index[0]
    assert ax.lines[0].get_xydata()[0, 0] == pytest.approx(dates.date2num(first), abs=1e-9)


@dataclass(frozen=True)
class Named(co.OGD):
    note: str = ""

    def guarantees(self, run):
        yield co.Guarantee(
            NASTY, "dynamic_regret", 1e4, constants=[co.Constant(NASTY, 1, "stated")]
        )


def test_names_are_not_typeset():
    problem = tracking(pd.date_range("2024", periods=60, name=NASTY), name=NASTY)
    result, figure = problem.run(Named(note=NASTY)), Figure()
    axes = figure.subplots(2, 2).ravel()
    result.plot(axes[0], vacuous=True)
    result.plot_decisions(axes[1]), result.plot_weights(axes[2])
    problem.compare({NASTY: co.OGD()}).plot(axes[3])
    figure.draw_without_rendering()
    for ax in axes[[0, 2, 3]]:
        assert any(NASTY in text.get_text().replace(r"\$", "$") for text in ax.get_legend().texts)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_are_escaped_in_a_notebook():
    problem = tracking()
    result = problem.run(Named(note=NASTY))
    for shown in (result, result.certificate, problem.compare({NASTY: co.OGD()})):
        page = Page(shown._repr_html_())
        assert "table" in page.tags and "script" not in page.tags and NASTY in page.text
    assert f"{result.dynamic_regret:.6g}" in Page(result._repr_html_()).text


@pytest.mark.parametrize("kind", ["both", "fees"])
def test_every_figure_draws_with_switching_costs_and_moving_sets(kind):
    own = stream(kind)
    live = own.problem.start(co.ProximalOGD())
    for stop in (1, 8):
        own.feed(live, stop)
        result, figure = live.result(), Figure()
        plots = "plot", "plot_gaps", "plot_growth", "plot_decisions", "plot_weights"
        for name, ax in zip(plots, figure.subplots(5), strict=True):
            assert getattr(result, name)(ax).has_data()
    figure.draw_without_rendering()


def test_heavy_libraries_wait_until_they_are_used():
    code = (
        "import sys, cvxpy as cp, cvxonline as co; x = cp.Variable();"
        "live = co.Problem(cp.square(x - 1)).start(co.OGD()); live.observe(); str(live.result());"
        "assert not {'pandas', 'matplotlib', 'tqdm', 'distributed', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_band_of_standard_errors(ax):
    comparison = co.compare(lambda seed: stream(seed=seed).problem, [co.OGD()], seeds=3)
    last = [result.dynamic_regret for result in comparison.results.values()]
    band = comparison.plot(ax, band="se").collections[0].get_paths()[0].vertices
    edges = np.mean(last) + np.array([-1, 1]) * stats.sem(last)
    assert_allclose(np.unique(band[band[:, 0] == 16, 1]), edges)
    with pytest.raises(co.Error, match="band must be"):
        comparison.plot(ax, band="wide")


def test_growing_regret_fills_a_linear_axis(ax):
    result = co.scenarios.drifting_minimisers(200, alpha=0.4).run(co.OGD(step=0.9))
    assert result.static_regret < -10 * result.dynamic_regret
    labels = result.plot(ax, vacuous=True).get_legend_handles_labels()[1]
    assert ax.get_yscale() == "linear" and result.dynamic_regret > np.ptp(ax.get_ylim()) / 4
    static = f"{CURVES['static_regret']} (↓{result.static_regret:.3g})"
    assert static in labels
    alone = result.plot(Figure().subplots(), measure="static_regret")
    assert "dynamic regret" not in drawn(alone) and alone.get_ylim()[0] < result.static_regret


def test_a_violation_in_other_units_does_not_flatten_the_regret(ax):
    x, c = cp.Variable(), cp.Parameter()
    problem = co.Problem(cp.square(x - c), data={c: np.ones(9)}, long_term=[1e4 * x <= 0])
    result = problem.run(co.OGD(0.1))
    assert (
        result.violation > 1e4
        and abs(result.dynamic_regret) > np.ptp(result.plot(ax).get_ylim()) / 4
    )


@pytest.mark.parametrize("layout", ["constrained", None])
def test_legends_are_off_the_curves_and_on_the_page_at_a_columns_width(layout):
    problem = tracking()
    result = problem.run(co.OGD())
    rivals = problem.compare({f"a learner with a long name, number {k}": co.OGD() for k in "123"})
    for draw in (result.plot, result.plot_decisions, rivals.plot):
        figure = Figure((3.25, 3), layout=layout)
        ax = draw(figure.subplots())
        figure.draw_without_rendering()
        legend = ax.get_legend().get_window_extent()
        assert legend.y1 <= ax.xaxis.label.get_window_extent().y0 and ax.bbox.height > figure.dpi
        assert figure.bbox.contains(*legend.p0) and figure.bbox.contains(*legend.p1)
