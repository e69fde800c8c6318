"""Every built-in check by name, with its source and its bound in the manual's notation.

A bound is derived anew for the variant that is implemented, so its constants may differ from its
paper's. "after" marks one whose form differs as well. The manual lists the papers in full.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cvxonline.core.guarantee import Guarantee
from cvxonline.regret import DYNAMIC, STATIC


class Theorem(NamedTuple):
    """A check's text. `moving` is its formula against a moving comparator, if it has a second.

    That second form must hold for any sequence: see `Guarantee.any_sequence`.
    """

    name: str
    source: str
    formula: str
    moving: str = ""
    any_sequence: bool = False

    def __call__(self, measure: str, *claim: Any, **options: Any) -> Guarantee:
        """The guarantee with this text, and these other arguments."""
        claimed = Guarantee(self.name, measure, *claim, **options)
        return replace(
            claimed, source=self.source, formula=self.formula, any_sequence=self.any_sequence
        )

    def both(
        self, bound: Callable[[str], object], *rest: object, **options: object
    ) -> Iterator[Guarantee]:
        """One for each regret, from a function that gives the bound on either."""
        for measure in (STATIC, DYNAMIC):
            yield self.against(measure)(measure, partial(bound, measure), *rest, **options)

    def against(self, measure: str) -> "Theorem":
        """Its form for the comparator of either regret."""
        if measure == STATIC:
            return self
        name = f"{self.name}, moving comparator"
        return Theorem(name, self.source, self.moving or self.formula, any_sequence=True)


_ZINKEVICH, _HAZAN = "Zinkevich (2003)", "Hazan, Agarwal and Kale (2007)"
_ZHANG, _HERE = "Zhang, Yang, Yi, Jin and Zhou (2017)", "derived here"
_ZHAO, _SREBRO = "Zhao and Zhang (2021)", "after Srebro, Sridharan and Tewari (2010)"
_ADER, _RESTARTS = "after Zhang, Lu and Zhou (2018)", "after Besbes, Gur and Zeevi (2015)"
_STEPS, _DRIFT = "sum eta_t |g_t|^2 / 2", "F + f_1(x_1) - f_T(x_(T+1))"
_STATIC, _MOVING = f"D^2 / (2 eta_T) + {_STEPS}", f"(D^2 + 2 D P) / (2 eta_T) + {_STEPS}"
_BY_PATH = "G (e_1 + P) / (1 - rho)"
_BY_SQUARES = "L Z / 2 + sqrt(W Z), for Z = e_1^2 / (1 - rho) + S / (1 - rho)^2"
_BY_DISTANCES = "min(sum |g_t| ebar_t, L sum ebar_t^2 / 2 + sqrt(W sum ebar_t^2))"
_FROM_START = "(|x_1 - u_1|^2 + 2 D P) / (2 eta)"
_TRAVEL = f"{_STEPS} + sum y_t (z_t y_t / 2 + |z_t| U)"

ANY_STEPS = Theorem("Zinkevich, any steps", _ZINKEVICH, _STATIC)
ANY_SEQUENCE = Theorem("Zinkevich, any comparator sequence", _ZINKEVICH, _MOVING, any_sequence=True)
GROWING = Theorem(
    "Growing steps",
    "after Ivgi, Hinder and Carmon (2023)",
    _TRAVEL,
    f"{_TRAVEL} + sum y_t p_t / eta_(t-1)",
)
STATED_G = Theorem("Zinkevich, stated G", _ZINKEVICH, "D^2 / (2 eta_T) + G^2 sum eta_t / 2")
INVERSE_ROOT = Theorem(
    "Zinkevich, step c/sqrt(t)",
    _ZINKEVICH,
    "D^2 sqrt(T) / (2 c) + c (sqrt(T) - 1/2) G^2",
    "(D^2 + 2 D P) sqrt(T) / (2 c) + c (sqrt(T) - 1/2) G^2",
)
STRONGLY_CONVEX = Theorem("Strongly convex losses", _HAZAN, "G^2 (1 + ln T) / (2 lambda)")
PATH_BUDGET = Theorem("Path budget", _ZINKEVICH, f"(D^2 + 2 D B) / (2 eta_T) + {_STEPS}")
CONTRACTION = Theorem(
    "Mokhtari",
    "after Mokhtari, Shahrampour, Jadbabaie and Ribeiro (2016)",
    f"{_BY_DISTANCES}, for ebar_1 = e_1 and ebar_t = (1 - eta lambda)^K ebar_(t-1) + p_t",
)
IDEAL_CONTRACTION = Theorem(
    "Ideal update, strongly convex",
    _HERE,
    f"{_BY_DISTANCES}, for ebar_1 = e_1 and ebar_t = (1 - eta lambda) (ebar_(t-1) + p_t)",
)
FLAT_MINIMISERS = Theorem("Yang", "Yang, Zhang, Jin and Yi (2016)", "(e_1^2 + 2 D P) / (2 eta)")
SMALL_LOSS = Theorem("Srebro", _SREBRO, "(D^2 / (2 eta) + eta L sum f_t(u)) / (1 - eta L)")
SMALL_LOSS_SELF_TUNED = Theorem("Srebro", _SREBRO, "4 L D^2 + 2 D sqrt(L sum f_t(u))")

_SINHA, _SARKAR = "after Sinha and Vaze (2024)", "after Sarkar and Sinha (2025)"
_NEELY, _PLAIN = "after Neely and Yu (2017)", "Y = R sqrt(2 E)"
QUADRATIC = (
    Theorem("Quadratic potential", _SINHA, f"Y + R^2 Theta / theta_T, for {_PLAIN}"),
    Theorem(
        "Quadratic debt",
        _SINHA,
        "(R sqrt(2 Theta) + sqrt(2 R^2 Theta + 2 theta_T (Y - regret))) / theta_T",
    ),
)
EXPONENTIAL = (
    Theorem("Exponential potential", _SARKAR, f"Y + kappa / 2, for {_PLAIN}"),
    Theorem("Exponential debt", _SARKAR, "ln(2 + 2 (Y - regret) / kappa) / theta_T"),
)
QUEUES = Theorem(
    "Drift plus penalty", _NEELY, "2.5 D G sqrt(T) + Delta", "(2.5 D + P) G sqrt(T) + Delta"
)
_GAINS = "sum sigma_t |b_t|^2 / 2 + Delta"
DRIFT = Theorem("Summed drift", _NEELY, f"{_STATIC} + {_GAINS}", f"{_MOVING} + {_GAINS}")
QUEUE_LENGTHS = Theorem(
    "Queue lengths",
    _NEELY,
    "4 q + 2 H sqrt(T), for q = min(2 H T^(3/4), (1 + sqrt(T)) (H + H^2 / eps))",
)

PATH = Theorem("Theorem 1, path length", _ZHANG, "2 G (e_1 + P)")
SQUARED_PATH = Theorem(
    "Theorem 1, squared path length", _ZHANG, "L Q + sqrt(2 W Q), for Q = 2 S + e_1^2"
)
INTERIOR = Theorem("Corollary 1", _ZHANG, "min(2 G (e_1 + P), L (2 S + e_1^2))")
SEMI_STRONG = (
    PATH._replace(name="Theorem 2, path length"),
    SQUARED_PATH._replace(name="Theorem 2, squared path length"),
)
MEASURED_CONTRACTION = (
    Theorem(SEMI_STRONG[0].name, f"after {_ZHANG}", _BY_PATH),
    Theorem(SEMI_STRONG[1].name, f"after {_ZHANG}", _BY_SQUARES),
)
VARIATION = Theorem("Variation bound", _ZHAO, f"2 ({_DRIFT})")
VARIATION_UNCURVED = Theorem(
    "Variation bound, without curvature", _HERE, f"{_DRIFT} + (e_1^2 + 2 D P) / (2 K eta)"
)

_FIRST_GAP = "f_1(x_1) - min f_1"
NEWTON_COUNTED = (
    Theorem("Theorem 3, sharper form", _HERE, f"{_FIRST_GAP} + (min(P/6, 4 S/3) + 1/72) / s"),
    Theorem("Theorem 3, published form", _ZHANG, f"{_FIRST_GAP} + (min(P/3, 4 S) + 1/36) / s"),
)
NEWTON_DECREMENT = Theorem("Theorem 3, decrement rule", _HERE, f"{_FIRST_GAP} + sum omega(e_t) / s")
NEWTON_VARIATION = Theorem("Variation bound", _HERE, f"{_DRIFT} + sum omega(dec_t) / s")
BARRIER_VARIATION = Theorem(
    "Variation bound, with a barrier",
    _HERE,
    f"{_DRIFT} + tau sum (nu + sqrt(nu) dec_t / (1 - dec_t) + omega(dec_t))",
)

_LIN = "after Lin, Liu, Wierman and Andrew (2012)"
FREE_MOVES = Theorem("Free moves", _HERE, "0, since it plays each round's minimiser")
RECEDING = Theorem("Receding horizon", _HERE, "K_w sum_(t > w) p_t^2, for K_w of order q^(2 w)")
AVERAGING = Theorem("Averaged plans", _LIN, "sum (c(u_(t+1) - z_t) - c(u_(t+1) - u_t)) / w")
WINDOW_DESCENT = Theorem(
    "Descent in the window",
    "after Li, Qu and Li (2021)",
    "(1 - lambda / (L + 4 gamma))^w (J(y) - J*)",
)
BALANCED = Theorem(
    "Balanced descent", "after Goel, Lin, Sun and Wierman (2019)", "(1 / theta - 1) J*"
)

GREEDY_PATH = Theorem("Greedy, path length", _HERE, "G (e_1 + P)")
GREEDY_SQUARES = Theorem(
    "Greedy, squared path length", _HERE, "L (e_1^2 + S) / 2 + sqrt(W (e_1^2 + S))"
)
_ERRORS = "sum (e_t(x_t) - e_t({})), for e_t = f_t less its forecast"
FORECAST = Theorem("Forecast errors", _HERE, _ERRORS.format("u"), _ERRORS.format("u_t"))
_BATCHES = "the sum of OGD's static bounds on the batches"
RESTARTS = Theorem("Restarts", _RESTARTS, f"{_BATCHES} + sum of m * (variation in the batch) / 2")
RESTARTS_BUDGET = Theorem("Restarts, within the budget", _RESTARTS, f"{_BATCHES} + m V / 2")
OPTIMISM = Theorem(
    "Optimism",
    "after Chiang et al. (2012), and Rakhlin and Sridharan (2013)",
    f"{_FROM_START} + sum min(eta |g_t - hint_t|^2 / 2, D |g_t - hint_t|)",
)
NEWTON_STEP = Theorem("Online Newton step", _HAZAN, "(1 + ln det(H_T / H_0)) / (2 gamma)")
NEWTON_STEP_LOG = Theorem(
    "Online Newton step, d log T", _HAZAN, "(1 + d ln(1 + T (gamma G D)^2 / d)) / (2 gamma)"
)
_PULL = "kappa |u - x_1|^2 / 2"
_CURVED = f"{_PULL} + sum |g_t|^2 / (2 (kappa + lambda_1 + ... + lambda_t))"
LEADER = (
    Theorem(
        "Follow the leader, stability",
        "after Kalai and Vempala (2005)",
        f"{_PULL} + sum (f_t(x_t) - f_t(x_(t+1)))",
    ),
    Theorem("Follow the leader, strongly convex sums", f"after {_HAZAN}", _CURVED),
)
APPROXIMATE_LEADER = (
    Theorem(
        "Follow the approximate leader, stability",
        f"after {_HAZAN}",
        f"{_PULL} + sum g_t'(x_t - x_(t+1))",
    ),
    LEADER[1]._replace(name="Follow the approximate leader, strongly convex sums"),
)
ADAGRAD = Theorem(
    "AdaGrad", "after Duchi, Hazan and Singer (2011)", f"{_STATIC}, for each entry, summed"
)
EXPONENTIATED = Theorem(
    "Exponentiated gradient",
    "after Kivinen and Warmuth (1997)",
    "ln(d) / eta + sum min(eta w_t^2 / 8, w_t)",
)
_SHARING = "/ eta_T + sum (eta_t w_t^2 / 8 - ln(1 - share_t) / eta_t)"
FIXED_SHARE = Theorem(
    "Fixed share",
    "after Herbster and Warmuth (1998)",
    f"ln(d / share) {_SHARING}",
    f"(m + 1) ln(d / share) {_SHARING}, for m switches",
)
ML_POLY = Theorem(
    "ML-Poly",
    "after Gaillard, Stoltz and van Erven (2014)",
    "sum u_i sqrt(E / eta_(T,i)), for E = sum eta_(t-1,i) r_(t,i)^2",
)
_ANEW = "between restarts, and |g_t| |x_t - u| at each"
COIN_BETTING = Theorem(
    "Coin betting",
    "after Orabona and Pal (2016)",
    f"G (eps + U sqrt(T ln(1 + 4 T^2 U^2 / eps^2))) for U = |u - x_1|, {_ANEW}",
)
METAGRAD = Theorem(
    "MetaGrad",
    "after van Erven and Koolen (2016)",
    f"the least eta sum (g_t'(x_t - u))^2 + (c + ln(1 / pi) + ln det B) / eta, {_ANEW}; "
    "c is 1/2, or min(U^2 / (2 r^2), 3 U / r) if that is more",
)
_BREGMAN, _MOVED = "sum (1 / eta_t - 1 / eta_(t-1)) B(u, x_t)", "g_t'(x_t - x_(t+1))"
_BECK, _SCALE_FREE = "after Beck and Teboulle (2003)", "after Orabona and Pal (2018)"
MIRROR = (
    Theorem("Mirror descent", _BECK, f"{_BREGMAN} + sum eta_t |g_t|_*^2 / (2 sigma)"),
    Theorem(
        "Mirror descent, stability", _BECK, f"{_BREGMAN} + sum ({_MOVED} - B(x_(t+1), x_t) / eta_t)"
    ),
)
_RISE = "(psi(u) - min psi) sum (1 / eta_t - a_(t-1) / (a_t eta_(t-1)))"
REGULARISED_LEADER = (
    Theorem(
        "Regularised leader",
        _SCALE_FREE,
        f"{_RISE} + sum min(a_t eta_(t-1) |g_t|_*^2 / (2 sigma a_(t-1)), D |g_t|_*)",
    ),
    Theorem("Regularised leader, stability", _SCALE_FREE, f"{_RISE} + sum {_MOVED}"),
)
_GAINS = "the sum of the steps' gains"
IMPLICIT = Theorem(
    "Implicit steps",
    "after Campolongo and Orabona (2020)",
    f"D^2 / (2 eta_T) + {_GAINS}",
    f"(D^2 + 2 D P) / (2 eta_T) + {_GAINS}",
)
PREDICTION = Theorem(
    "Prediction and correction",
    "after Simonetto et al. (2016)",
    f"{_BY_DISTANCES}, for ebar_1 = e_1 and ebar_t = rho_t ebar_(t-1) + the missed move b_t",
)
TRUNCATED = Theorem(
    "Truncated gradient", "after Langford, Li and Zhang (2009)", f"|x_1 - u|^2 / (2 eta) + {_STEPS}"
)
FRANK_WOLFE = Theorem(
    "Online Frank-Wolfe",
    "after Hazan and Kale (2012)",
    f"{_STATIC} + sum |g_t| * (a bound on the distance to the regularised leader)",
)
PERCEPTRON = Theorem(
    "Perceptron mistake bound",
    "after Freund and Schapire (1999)",
    "min((r |u| + |h|_2)^2, |h|_1 + r^2 |u|^2 + r |u| sqrt(|h|_1))",
)
_EXPLORING = "plus (3 + r_out / r_in) G sum delta_t"
_LATE = "after Quanrud and Khashabi (2015)"
DELAYED = Theorem(
    "Delayed descent",
    _LATE,
    "D^2 / (2 eta_T) + sum eta_k |g_k| (|g_k| + 2 o_k G) / 2",
    "(D^2 + 2 D P') / (2 eta_T) + sum eta_k |g_k| (|g_k| + 2 o_k G) / 2",
)
DELAYED_SELF_TUNED = Theorem(
    DELAYED.name, _LATE, "D sqrt(2 Z) + D G o", "(D + P') sqrt(2 Z) + D G o"
)
_LATE_TRAVEL = "(r + U (3 + 2 ln(r / r_1)){}) sqrt(2 Z) + 2 r G o, plus the rounds without a step"
DELAYED_GROWING = Theorem(
    DELAYED.name, _LATE, _LATE_TRAVEL.format(""), _LATE_TRAVEL.format(" + 2 P'")
)
ONE_POINT = Theorem(
    "One-point estimates",
    "after Flaxman, Kalai and McMahan (2005)",
    f"OGD's static bound at |g_t| = d M / delta_t, {_EXPLORING}",
)
TWO_POINT = Theorem(
    "Two-point estimates",
    "after Agarwal, Dekel and Xiao (2010)",
    f"OGD's static bound at |g_t| = d G, {_EXPLORING}",
)
IDEAL = Theorem("Ideal update", _HERE, "(|x_0 - u_1|^2 + 2 D P) / (2 eta)")
PROXIMAL = Theorem(
    "Proximal steps", "after Duchi and Singer (2009)", f"{_MOVING} + sum cost(u_t - x_t)"
)
CARRIED = Theorem("Proximal steps, carried", _HERE, f"{_MOVING} + about 2 C sum eta_t |g_t|")

_DOUBLING = "sqrt(E / 2) (A / (c D) + c D)"
ADER = Theorem(
    "Ader", _ADER, f"{_DOUBLING} + D sqrt(E (1 + ln(1 + N) / 4)) (1 + ln(1 / pi) / ln(1 + N))"
)
ADER_CONSTANT = Theorem(
    "Ader, constant steps",
    _ADER,
    "1.25 G sqrt(T A) + G D sqrt(T / 8) (1 + 2 ln(2 + floor(log4(A / D^2))))",
)
SWORD = Theorem(
    "Sword++",
    "after Zhao, Zhang, Zhang and Zhou (2024)",
    "a sqrt(V_g + 4 L^2 D^2) + L (a^2 + 2 A + D^2 (1 + ln(1 / pi))), "
    "for a of order sqrt(A) + D ln(1 / pi)",
)
SCREAM = Theorem(
    "Scream",
    "after Zhao, Wang and Zhou (2022)",
    f"{_DOUBLING} + a mixing term of order D (G + C) sqrt(T) ln(1 / pi)",
)
ADAPTIVE = Theorem(
    "Strongly adaptive",
    "after Daniely, Gonen and Shalev-Shwartz (2015)",
    "of order D G sqrt(n) ln(t), on n rounds that end in round t",
)
ADAPTIVE_INTERVAL = ADAPTIVE._replace(name="Strongly adaptive, on an interval")
COMPOSITE = Theorem(
    "Composite steps",
    "after Duchi, Shalev-Shwartz, Singer and Tewari (2010)",
    f"{_TRAVEL} + sum (r_t(x_t) - r_t(x_(t+1))), where g leaves out the penalty r",
    f"{_TRAVEL} + sum y_t p_t / eta_(t-1) + sum (r_t(x_t) - r_t(x_(t+1)))",
)
DISCOUNTED = Theorem(
    "Discounted Newton",
    "after Yuan and Lamperski (2020)",
    "sum g_t' B_t^-1 g_t / 2 + the rises of |x_t - u_t|^2 / 2 in B_t's norm, beyond f_t's bend",
)
MIXER = Theorem(
    "Mixer and best expert",
    _HERE,
    "the mixer's bound + the best expert's switching costs and its bound as OGD or as the leader",
)
MIXTURE = Theorem(
    "Mixture", _HERE, "0, since the decision is the weighted mean of the experts", any_sequence=True
)
