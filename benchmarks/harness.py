"""Timing, and the rows of the table."""

import gc
import time
from dataclasses import dataclass

import numpy as np

GROUPS = {}


def group(function):
    """Register a generator of rows. It takes `full`, the option of that name."""
    GROUPS[function.__name__] = function
    return function


def timed(work, repeats=1, clock=time.process_time):
    """The least CPU time of some repeats, and the last result."""
    times = []
    for _ in range(repeats):
        gc.collect()
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


def agree(ours, theirs, tolerance):
    """Stop unless both sides gave the same answers."""
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def duration(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


@dataclass
class Row:
    """Our time for some work, beside a baseline's.

    The goal is to be at least `faster` times as fast, to take at most `slower` times as long, or
    to take at most `within` seconds.
    """

    work: str
    ours: float
    theirs: float | None = None
    faster: float | None = None
    slower: float | None = None
    within: float | None = None

    def __str__(self):
        if self.within:
            goal, is_met = f"at most {duration(self.within)}", self.ours <= self.within
        elif self.slower:
            goal, is_met = f"at most {self.slower:g}x", self.ours <= self.slower * self.theirs
        elif self.faster:
            goal, is_met = f"{self.faster:g}x", self.theirs >= self.faster * self.ours
        else:
            goal, is_met = "", True
        cells = (
            self.work,
            duration(self.ours),
            *self._baseline(),
            goal + ", **missed**" * (not is_met),
        )
        return f"| {' | '.join(cells)} |"

    def _baseline(self):
        if not self.theirs:
            return "", ""
        speedup = self.theirs / self.ours
        if self.slower or speedup < 1:
            return duration(self.theirs), f"{1 / speedup:.3g}x the time"
        return duration(self.theirs), f"{speedup:.{int(speedup < 20)}f}x as fast"
