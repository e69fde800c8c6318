"""The atoms that have no rule, each with the reason."""

import cvxpy as cp
from cvxpy.atoms.elementwise import hyperbolic, logic, trig
from cvxpy.atoms.elementwise.ceil import ceil, floor
from cvxpy.atoms.elementwise.normcdf import normcdf
from cvxpy.atoms.quad_form import SymbolicQuadForm

from cvxonline.declaration.compatibility import ARC_TANGENTS
from cvxonline.losses.rules import REFUSALS

_NOT_DCP = (
    *(cp.Prod, cp.cumprod, cp.one_minus_pos, cp.eye_minus_inv, cp.gmatmul, cp.pf_eigenvalue),
    *(cp.sign, cp.length, cp.condition_number, cp.gen_lambda_max, cp.dist_ratio, ceil, floor),
    *(trig.sin, trig.cos, trig.tan, *ARC_TANGENTS, normcdf),
    *(hyperbolic.sinh, hyperbolic.tanh, hyperbolic.asinh, hyperbolic.atanh),
)

REFUSALS.update(
    {
        SymbolicQuadForm: "it is internal to CVXPY's reductions. Use quad_form.",
        **dict.fromkeys(_NOT_DCP, "it is neither convex nor concave, so it may hold no variable."),
        **dict.fromkeys(
            (logic.And, logic.Or, logic.Not, logic.Xor),
            "it takes boolean variables, which are not convex.",
        ),
    }
)
