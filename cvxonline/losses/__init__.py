"""An expression becomes a value, a gradient, a Hessian and curvature constants."""
