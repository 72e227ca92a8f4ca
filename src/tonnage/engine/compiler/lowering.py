"""Short LLVM code for what the engine does most: indexing, lengths and counted loops.

Numba's own is general, and several times as long. Most of the time to compile goes to writing it
out and optimising it away again. Whatever is not matched here is left to Numba.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass

from tonnage.engine.compiler.inference import TYPING, is_extremum
from tonnage.engine.compiler.tuples import TuplePointer, declare_constant

_INDEX = ir.IntType(64)
_ZERO, _ONE = _INDEX(0), _INDEX(1)
#: What a step of a range gives: the number, and whether there is one.
_COUNT, _PAIR = types.Pair(types.int64, types.boolean), ("pair_first", "pair_second")


class _Lower(lowering.Lower):  # type: ignore[misc]
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        if not self.flags.no_cpython_wrapper:
            self.function.attributes.add("noinline")  # or its wrapper would be a copy

    def extract_function_arguments(self) -> Any:
        values = super().extract_function_arguments()
        for kind, value in zip(self.fndesc.argtypes, values, strict=True):
            if isinstance(kind, TuplePointer):
                declare_constant(kind, value)
        return values

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        address = self._address(array, index)
        if address is None:
            return super().lower_getitem(result, expr, array, index, signature)
        item = self.typeof(array.name).dtype
        value = self.context.unpack_value(self.builder, item, address)
        return self.context.cast(self.builder, value, item, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        address = self._address(array, index)
        if address is None:
            return super().lower_setitem(array, index, value, signature)
        item = self.typeof(array.name).dtype
        given = self._cast_var(value, signature.args[2])
        stored = self.context.cast(self.builder, given, signature.args[2], item)
        return self.context.pack_value(self.builder, item, stored, address)

    def lower_binop(self, result: Any, expr: Any, operation: Any) -> Any:
        signature = self.fndesc.calltypes[expr]
        if not all(isinstance(each, types.Number | types.Boolean) for each in signature.args):
            return super().lower_binop(result, expr, operation)
        operands = tuple(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        function = self.context.typing_context.resolve_value_type(operation)
        typed = TYPING.resolve_function_type(function, signature.args, {})
        value = self.context.get_function(function, typed)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        value = None
        if expr.op == "getattr" and expr.attr == "shape" and self._is_array(expr.value):
            value = self._part(expr.value, "shape")
        elif expr.op == "call" and self._calls(expr, len) and self._is_array(expr.args[0]):
            value = self.builder.extract_value(self._part(expr.args[0], "shape"), 0)
            value = self.context.cast(self.builder, value, types.intp, result)
        elif expr.op == "getiter" and self._counts_by_one(expr.value):
            value = self._start_count(expr.value)
        elif expr.op == "iternext" and self.typeof(expr.value.name) == types.range_iter64_type:
            value = self._next_count(expr.value)
        elif expr.op in _PAIR and self.typeof(expr.value.name) == _COUNT:
            value = self.builder.extract_value(self.loadvar(expr.value.name), _PAIR.index(expr.op))
        return super().lower_expr(result, expr) if value is None else value

    def _lower_call_normal(self, function: Any, call: Any, signature: Any) -> Any:
        if not is_extremum(function, signature.args):
            return super()._lower_call_normal(function, call, signature)
        number = signature.return_type
        beats = operator.gt if function.typing_key is max else operator.lt
        compare = self.context.get_function(beats, types.boolean(number, number))
        best, *others = (self._cast_var(each, number) for each in call.args)
        for other in others:
            best = self.builder.select(compare(self.builder, (other, best)), other, best)
        return best

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def _calls(self, call: Any, function: Any) -> bool:
        return getattr(self.typeof(call.func.name), "typing_key", None) is function

    def _part(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return self.builder.extract_value(self.loadvar(array.name), model.get_field_position(name))

    def _address(self, array: Any, index: Any) -> Any:
        """Where one item of a contiguous array is. None for any other indexing."""
        kind, builder = self.typeof(array.name), self.builder
        if not self._is_array(array) or kind.layout != "C" or self.context.enable_boundscheck:
            return None
        given = self.typeof(index.name)
        axes = given.types if isinstance(given, types.BaseTuple) else (given,)
        if len(axes) != kind.ndim or not all(isinstance(each, types.Integer) for each in axes):
            return None
        values, shape, offset = self.loadvar(index.name), self._part(array, "shape"), None
        for axis, each in enumerate(axes):
            value = values if each is given else builder.extract_value(values, axis)
            value = self.context.cast(builder, value, each, types.intp)
            length = builder.extract_value(shape, axis)
            if each.signed:
                from_end = builder.icmp_signed("<", value, _ZERO)
                value = builder.select(from_end, builder.add(value, length), value)
            offset = value if offset is None else builder.add(builder.mul(offset, length), value)
        return builder.gep(self._part(array, "data"), [offset])

    def _counts_by_one(self, variable: Any) -> bool:
        if self.typeof(variable.name) != types.range_state64_type:
            return False
        [made, *others] = self.func_ir._definitions[variable.name]
        is_call = not others and getattr(made, "op", None) == "call"
        return is_call and self._calls(made, range) and len(made.args) < 3

    def _start_count(self, counted: Any) -> Any:
        builder, bounds = self.builder, self.loadvar(counted.name)
        start, stop = (builder.extract_value(bounds, each) for each in range(2))
        following, left = (cgutils.alloca_once(builder, _INDEX) for _ in range(2))
        builder.store(start, following)
        builder.store(builder.sub(stop, start), left)
        return cgutils.make_anonymous_struct(builder, [following, stop, _ONE, left])

    def _next_count(self, iterator: Any) -> Any:
        builder, state = self.builder, self.loadvar(iterator.name)
        following, step, left = (builder.extract_value(state, each) for each in (0, 2, 3))
        value, count = builder.load(following), builder.load(left)
        builder.store(builder.add(value, step, flags=["nsw"]), following)
        builder.store(builder.sub(count, _ONE, flags=["nsw"]), left)
        is_valid = builder.icmp_signed(">", count, _ZERO)
        return cgutils.make_anonymous_struct(builder, [value, is_valid])


@register_pass(mutates_CFG=False, analysis_only=False)
class LeanLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "tonnage_lowering"
    lowering_class = _Lower
