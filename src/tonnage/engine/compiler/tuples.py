"""Passes the engine's named tuples by pointer.

Numba by itself passes every part of every array in them as an argument of its own, which for the
scheduler is about a thousand arguments a call.
"""

import functools
import hashlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.pythonapi import NativeValue, unbox
from numba.core.registry import cpu_target
from numba.core.typing.typeof import typeof_impl

_typeof_other_tuples = typeof_impl.dispatch(tuple)


class TuplePointer(types.NamedTuple):  # type: ignore[misc]
    """A named tuple that came from Python. Its fields stay as they are until the kernel returns."""

    def __init__(self, members: Any, cls: type) -> None:
        super().__init__(members, cls)
        # It becomes part of symbols, which must differ where the members do, and be short.
        self.name = f"{cls.__name__}_{hashlib.sha256(str(self).encode()).hexdigest()[:16]}"

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()


@typeof_impl.register(tuple)  # type: ignore[untyped-decorator]
def _typeof(value: tuple[Any, ...], context: Any) -> Any:
    found = _typeof_other_tuples(value, context)
    if found is None or not type(value).__module__.startswith("tonnage.engine."):
        return found
    # One of plain numbers stays a value, like those that compiled code makes.
    is_small = all(isinstance(member, types.Number | types.Boolean) for member in found)
    return found if is_small else TuplePointer(found.types, type(value))


def _layout(manager: Any, kind: Any) -> Any:
    """A tuple within a tuple is part of it, so that what holds for the one holds for the other."""
    if isinstance(kind, TuplePointer):
        return ir.LiteralStructType([_layout(manager, member) for member in kind])
    return manager.lookup(kind).get_value_type()


@register_default(TuplePointer)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: TuplePointer) -> None:
        super().__init__(manager, kind, _layout(manager, kind).as_pointer())


def declare_constant(kind: TuplePointer, argument: Any) -> None:
    """Lets LLVM read a tuple's fields once before a loop, whatever the loop writes."""
    argument.add_attribute("noalias")
    argument.attributes.dereferenceable = _size_bytes(kind)


@functools.cache
def _size_bytes(kind: TuplePointer) -> int:
    context = cpu_target.target_context
    return int(context.get_abi_sizeof(context.get_value_type(kind).pointee))


@unbox(TuplePointer)  # type: ignore[untyped-decorator]
def _unbox(kind: TuplePointer, value: Any, call: Any) -> Any:
    with call.builder.goto_entry_block():
        fields = call.builder.alloca(call.context.get_value_type(kind).pointee)
    return NativeValue(fields, is_error=_fill(kind, value, fields, call))


def _fill(kind: Any, value: Any, place: Any, call: Any) -> Any:
    """Returns whether it failed. The dispatcher has checked the types, so an array cannot."""
    builder, failed = call.builder, cgutils.false_bit
    if isinstance(kind, types.Array):
        call.pyapi.numba_array_adaptor(value, builder.bitcast(place, cgutils.voidptr_t))
    elif isinstance(kind, TuplePointer):
        for index, member in enumerate(kind):
            field = cgutils.gep_inbounds(builder, place, 0, index)
            item = call.pyapi.tuple_getitem(value, index)
            failed = builder.or_(failed, _fill(member, item, field, call))
    else:
        native = call.unbox(kind, value)
        builder.store(native.value, place)
        failed = native.is_error
    return failed


def _field(builder: Any, kind: TuplePointer, fields: Any, index: int) -> Any:
    field = cgutils.gep_inbounds(builder, fields, 0, index)
    return field if isinstance(kind[index], TuplePointer) else builder.load(field)


@lower_getattr_generic(TuplePointer)  # type: ignore[untyped-decorator]
def _named_field(context: Any, builder: Any, kind: TuplePointer, fields: Any, name: str) -> Any:
    return _field(builder, kind, fields, kind.fields.index(name))


@lower_builtin("static_getitem", TuplePointer, types.IntegerLiteral)  # type: ignore[untyped-decorator]
def _numbered_field(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (kind, _), (fields, index) = signature.args, arguments
    return _field(builder, kind, fields, index % len(kind))
