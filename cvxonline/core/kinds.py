"""What code may ask about a set. Its `name` and `method` are only text for people."""

from enum import Enum, IntEnum, auto


class Route(IntEnum):
    """How a set is projected on, from the fastest and most exact to the least."""

    CLOSED_FORM = auto()
    DAQP = auto()
    CONIC = auto()


class Kind(Enum):
    """The sets that some learner or solver treats in a way of its own."""

    SPACE = auto()
    BOX = auto()
    BALL = auto()
    L1_BALL = auto()
    ELLIPSOID = auto()
    SIMPLEX = auto()
    OTHER = auto()
