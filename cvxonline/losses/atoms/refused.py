"""The atoms that have no rule, each with the reason."""

from cvxpy.atoms.elementwise import logic
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.quad_form import SymbolicQuadForm
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem

from cvxonline.losses.rules import REFUSALS

REFUSALS.update(
    {
        PerspectiveAtom: "it hides its function from the expression tree. Write it with "
        "quad_over_lin, rel_entr or huber(x, t=...).",
        SuppFuncAtom: "each of its values is a solver's answer, not a formula. Write the support "
        "function out, for instance as a norm.",
        PartialProblem: "each of its values is a solver's answer, not a formula. Put its "
        "variables and constraints in the problem itself.",
        indicator: "its value is infinite off a set. Pass its constraints to the problem.",
        SymbolicQuadForm: "it is internal to CVXPY's reductions. Use quad_form.",
        **dict.fromkeys(
            (logic.And, logic.Or, logic.Not, logic.Xor),
            "it takes boolean variables, which are not convex.",
        ),
    }
)
