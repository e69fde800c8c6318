"""Two changes to Numba's compiler. One lets a setting be None, and together they halve the wait.

They reach into its internals, which is why the supported versions of Numba are bounded so tightly.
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
    """Make each attribute that is None or a flag a constant, to drop the branches it rules out."""

    _name = "cvxonline_fold_settings"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        kinds = dict(zip(state.func_ir.arg_names, state.args, strict=False))
        definitions = ir_utils.build_definitions(state.func_ir.blocks)

        def kind_of(value: ir.Inst) -> types.Type:
            """The type of an argument, or of a field of a field of one; else None."""
            if isinstance(value, ir.Arg):
                return kinds.get(value.name)
            if isinstance(value, ir.Var):
                only, *others = definitions[value.name]
                return None if others else kind_of(only)
            owner: types.Type = (
                kind_of(value.value) if getattr(value, "op", None) == "getattr" else None
            )
            return (
                dict(zip(owner.fields, owner, strict=True)).get(value.attr)
                if _is_tuple(owner)
                else None
            )

        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value = assignment.value
                if getattr(value, "op", None) == "getattr" and _is_tuple(
                    owner := kind_of(value.value)
                ):
                    flags = getattr(owner.instance_class, "flags", {})
                    if value.attr in flags or kind_of(value) == types.none:
                        assignment.value = ir.Const(flags.get(value.attr), value.loc)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


def _is_tuple(kind: types.Type | None) -> bool:
    return isinstance(kind, types.BaseNamedTuple)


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
