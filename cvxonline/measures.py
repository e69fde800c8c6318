"""Measures of a run beyond its two regrets."""

from cvxonline.declaration.layout import Layout
from cvxonline.regret.run import Run


class Measures:
    """The part of `Result` that measures change, and regret on parts of a run."""

    _run: Run
    _layout: Layout
