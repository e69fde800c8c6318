"""Atoms and constraints that a loop wrote one at a time, as the one node that they amount to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from cvxonline.core.graph import postorder
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.program import Node

# Fewer nodes than this, or larger ones, are no work to keep apart, and each has its own structure.
_MANY, _SMALL = 4, 32


def merged(root: Affine, arguments: Mapping[Node, Affine]) -> Affine:
    """The same scalar. `arguments` are the nodes' own, before they were `finished`."""
    if len(root.terms) < _MANY:
        return root
    feeders = {s for n in postorder(root.sources, _sources) for s in _sources(n)}
    groups, terms = defaultdict[object, list[Term]](list), []
    for term in root.plain_terms:
        node, is_weighed = term.source, all(isinstance(link, np.ndarray) for link in term.chain)
        if node and node in arguments and node not in feeders and is_weighed and _is_plain(node):
            moves = bool(node.argument.offset and node.argument.offset.varies)
            groups[node.rule, node.width, node.settings, node.name, moves].append(term)
        else:
            terms.append(term)
    for group in groups.values():
        terms += [_joined(group, arguments)] if len(group) >= _MANY else group
    return replace(root, terms=tuple(terms)) if len(terms) < len(root.terms) else root


def _joined(terms: list[Term], arguments: Mapping[Node, Affine]) -> Term:
    nodes = [term.source for term in terms if term.source]
    argument = Affine.stack([arguments[node] for node in nodes]).finished()
    weights = [reduce(np.matmul, term.chain[::-1], np.eye(1)) for term in terms]
    return Term(replace(nodes[0], argument=argument, edge=None), (np.hstack(weights),))


def _is_plain(node: Node) -> bool:
    """Whether it is small, takes only the decision, and has no data but in its offset."""
    has_arrays = any(isinstance(setting, Coefficient) for setting in node.settings)
    return node.argument.size <= _SMALL and not (node.is_nested or node.turns or has_arrays)


def _sources(node: Node) -> list[Node]:
    return node.argument.sources
