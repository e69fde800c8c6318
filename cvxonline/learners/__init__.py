"""One algorithm a file, with its update and its guarantees side by side."""

from cvxonline.learners.ogd import OGD
from cvxonline.learners.omgd import OMGD
from cvxonline.learners.omnu import OMNU

__all__ = ["OGD", "OMGD", "OMNU"]
