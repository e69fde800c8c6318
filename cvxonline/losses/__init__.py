"""An expression becomes a value, a gradient, a Hessian and curvature constants."""

from cvxonline.losses import atoms  # noqa: F401  (fills the table of rules)
