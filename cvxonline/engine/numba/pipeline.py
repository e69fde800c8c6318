"""Numba's compiler, with a pass that lets a setting be None, and the libraries of `linking`."""

from __future__ import annotations

from numba import types
from numba.core import compiler, compiler_machinery, ir, ir_utils, untyped_passes

from cvxonline.engine.numba.linking import Part, Whole
from cvxonline.losses.rounds import Loss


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
                dict(zip(owner.fields, owner, strict=False)).get(value.attr)
                if _is_tuple(owner)
                else None
            )

        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value = assignment.value
                if getattr(value, "op", None) == "getattr" and _is_tuple(
                    owner := kind_of(value.value)
                ):
                    # A loss's flags are those of its oracles.
                    holder = owner[0] if owner.instance_class is Loss else owner
                    flags = getattr(holder.instance_class, "_flags", {})
                    if value.attr in flags or kind_of(value) == types.none:
                        assignment.value = ir.Const(flags.get(value.attr), value.loc)
        old = state.func_ir
        state.func_ir = ir.FunctionIR(
            old.blocks,
            old.is_generator,
            old.func_id,
            old.loc,
            ir_utils.build_definitions(old.blocks),
            old.arg_count,
            old.arg_names,
        )
        return True


def _is_tuple(kind: types.Type | None) -> bool:
    return isinstance(kind, types.BaseNamedTuple)


class _Outer(compiler.CompilerBase):
    library_class = Whole

    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        passes.add_pass_after(_FoldSettings, untyped_passes.FixupArgs)
        passes.finalize()
        return [passes]


class _Inner(_Outer):
    library_class = Part


OPTIONS = {"error_model": "numpy", "boundscheck": True, "no_cfunc_wrapper": True}
# For the loop itself, and for everything that it calls.
OUTER_OPTIONS = OPTIONS | {"pipeline_class": _Outer}
INNER_OPTIONS = OPTIONS | {"pipeline_class": _Inner, "no_cpython_wrapper": True}
