"""Two changes to Numba's compiler that halve the wait. They reach into its internals, which is
why the supported versions of Numba are bounded so tightly.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core import codegen, compiler, compiler_machinery, ir, ir_utils, untyped_passes


class _LinkOnly(codegen.JITCodeLibrary):
    """Code that is only ever called from the loop, which optimises and assembles all of it once."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _FoldSettings(compiler_machinery.FunctionPass):
    """Make `self.setting` a constant where it is None or a flag, to drop dead branches."""

    _name = "cvxonline_fold_settings"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        receiver = state.args[0] if state.args else None
        if not isinstance(receiver, types.BaseNamedTuple) or state.func_ir.arg_names[0] != "self":
            return False
        known = {
            name: None
            for name, kind in zip(receiver.fields, receiver, strict=True)
            if kind == types.none
        }
        known |= getattr(receiver.instance_class, "flags", {})
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value = assignment.value
                if (
                    getattr(value, "op", None) == "getattr"
                    and value.value.name == "self"
                    and value.attr in known
                ):
                    assignment.value = ir.Const(known[value.attr], value.loc)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


class _Inner(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        self.state.library = _LinkOnly(
            self.state.targetctx.codegen(), self.state.func_id.func_qualname
        )
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FoldSettings, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]


# For the loop itself, and for everything that it calls.
OPTIONS = {"error_model": "numpy", "boundscheck": True}
INNER_OPTIONS = OPTIONS | {
    "pipeline_class": _Inner,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
