"""Traversal of expression graphs."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def postorder(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Every item once, children first. Users' graphs can be deeper than Python's stack."""
    order: list[Item] = []
    seen: set[int] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif id(item) not in seen:
            seen.add(id(item))
            stack.append((item, True))
            stack.extend([(child, False) for child in children(item)][::-1])
    return order
