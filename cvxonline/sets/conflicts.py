"""Which of the declared constraints make a set empty."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cvxpy.constraints.constraint import Constraint

from cvxonline.core.errors import EmptySetError, Error
from cvxonline.declaration.trees import excerpt
from cvxonline.sets.domain import Domain

Constraints = Sequence[Constraint]
_MOST_LISTED = 12


@contextmanager
def naming_conflicts(
    declared: Constraints, implied: Constraints, build: Callable[[Constraints], Domain]
) -> Iterator[None]:
    """Add to an `EmptySetError` some constraints that conflict, none of which can be left out.

    Args:
        declared: The user's constraints, and those that attributes stand for.
        implied: The domains of the losses' atoms.
        build: Makes the set of some of them.
    """

    def is_empty(some: Constraints) -> bool:
        try:
            build(some).require_member()
        except Error as error:
            return isinstance(error, EmptySetError)
        return False

    try:
        yield
    except EmptySetError as error:
        found, domains = _conflict([], [*declared, *implied], is_empty), set(map(id, implied))
        lines = [
            excerpt(each) + " (the domain of an atom in the loss)" * (id(each) in domains)
            for each in found[:_MOST_LISTED]
        ]
        lines += [f"and {len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)
        heading = "These cannot all hold:" if len(found) > 1 else "This cannot hold:"
        raise EmptySetError("\n  ".join([f"{error} {heading}", *lines])) from None


def _conflict(
    kept: Constraints, candidates: Constraints, is_empty: Callable[[Constraints], bool]
) -> Constraints:
    """By bisection, a minimal part of the candidates that is empty with `kept`, as they all are."""
    if len(candidates) < 2:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    if is_empty([*kept, *first]):
        return _conflict(kept, first, is_empty)
    second = _conflict([*kept, *first], second, is_empty)
    if is_empty([*kept, *second]):
        return second
    return [*_conflict([*kept, *second], first, is_empty), *second]
