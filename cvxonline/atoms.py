"""What it takes to teach the library an atom of one's own."""

from cvxonline.losses.rules import Elementwise, Rowwise, rule

__all__ = ["Elementwise", "Rowwise", "rule"]
