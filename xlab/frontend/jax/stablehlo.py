"""StableHLO as other tools write it. XLA converts only JAX's kind, so any other is first made into that.

An entry with another name becomes `main`, other dialects' attributes go, and a weight that is a resource
becomes a plain constant. One that was elided becomes a constant with no value, which is costed but not run.
"""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.frontend.jax import jaxlib_bridge
from xlab.frontend.jax.mlir_text import with_plain_locations
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.module import Module
from xlab.hlo.parser import parse

SYMBOLIC = "xlab needs static shapes, and this program has symbolic ones. Export it on concrete sizes"

_ELIDED = "xlab.elided"
_FRAME = re.compile(r'(?:"([^"]*)"\()?"([^"]+)":(\d+):(\d+)')
#: A resource's bytes follow four that give their alignment.
_RESOURCE = re.compile(r'^\s*"?([^\s"]+?)"?: "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)


def read(program: str | bytes, index: int | None = None) -> Module:
    """`program` is MLIR text, bytecode or a portable artifact."""
    try:
        module = parse(jaxlib_bridge.stablehlo_to_text(program), index=index)
        has_call_sites = isinstance(program, str) and "callsite(" in program
        were_lost = has_call_sites and all(len(each.metadata.stack) < 2 for each in module.instructions())
        if not were_lost or (mended := _mended(program)) is None:
            return module
    except InvalidInputError as refusal:
        if re.search(r"'\w+\.(real_)?dynamic_\w+' op can't be translated", str(refusal)):
            raise UnsupportedError(SYMBOLIC) from None
        if (mended := _mended(program)) is None:
            raise
    editor = Editor(parse(jaxlib_bridge.stablehlo_to_text(mended), index=index))
    for each in editor.module.instructions():
        if isinstance(each.op, ops.CustomCall) and each.op.target == _ELIDED:
            unknown = ops.Literal(each.array.without_layout(), None, each.name)
            editor.update(each, op=ops.Constant(unknown), attributes=())
    return editor.finish()


def _mended(program: str | bytes) -> bytes | None:
    """Bytecode, or None if MLIR cannot read the program either."""
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.mlir import ir

    with make_ir_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        if (module := _parsed(program)) is None:
            return None
        operations: list[Any] = []

        def note(operation: Any) -> Any:
            operations.append(operation)
            return ir.WalkResult.ADVANCE

        module.operation.walk(note)
        _name_entry(operations)
        for each in operations:
            _drop_foreign_attributes(each)
            _name_frames(each)
        _inline_resources(module, operations)
        module.operation.write_bytecode(bytecode := io.BytesIO())
        return bytecode.getvalue()


def _parsed(program: str | bytes) -> Any:
    from jaxlib.mlir import ir

    with suppress(ir.MLIRError):
        return ir.Module.parse(program)
    with suppress(ir.MLIRError, RecursionError):
        return ir.Module.parse(with_plain_locations(program)) if isinstance(program, str) else None
    return None


def _name_entry(operations: list[Any]) -> None:
    from jaxlib.mlir import ir

    functions = {each.attributes["sym_name"].value: each for each in operations if each.name == "func.func"}
    if "main" in functions or not functions:
        return
    called = {each.attributes["callee"].value for each in operations if each.name == "func.call"}
    roots = [name for name in functions if name not in called]
    public = [name for name in roots if "private" not in str(functions[name].opview.sym_visibility)] or roots
    if len(public) != 1:
        raise InvalidInputError(f"any of {', '.join(public)} could be the entry. Name one of them main")
    functions[public[0]].attributes["sym_name"] = ir.StringAttr.get("main")


def _drop_foreign_attributes(operation: Any) -> None:
    from jaxlib.mlir import ir

    def known(attribute: Any) -> Any:
        if isinstance(attribute, ir.DictAttr):
            kept = {each.name: known(each.attr) for each in attribute}
            return ir.DictAttr.get({name: each for name, each in kept.items() if each is not None})
        if isinstance(attribute, ir.ArrayAttr):
            return ir.ArrayAttr.get([each for each in map(known, attribute) if each is not None])
        is_foreign = attribute.typeid == opaque.typeid or (
            isinstance(attribute, ir.TypeAttr) and isinstance(attribute.value, ir.OpaqueType)
        )
        return None if is_foreign else attribute

    opaque = ir.Attribute.parse("#unknown<>")
    for name in list(operation.attributes):
        if (kept := known(operation.attributes[name])) is None:
            del operation.attributes[name]
        else:
            operation.attributes[name] = kept


def _name_frames(operation: Any) -> None:
    """XLA reads a call site only as JAX writes one: under the op's name, with each frame's function."""
    from jaxlib.mlir import ir

    text = str(operation.location)
    if "callsite(" in text and (found := _FRAME.findall(text)):
        innermost, *callers = (
            ir.Location.name(function or "<unknown>", ir.Location.file(file, int(line), int(column)))
            for function, file, line, column in found
        )
        name = re.match(r'loc\("([^"]+)"\(', text)
        stack = ir.Location.callsite(innermost, callers) if callers else innermost
        operation.location = ir.Location.name(name[1] if name else operation.name.partition(".")[2], stack)


def _inline_resources(module: Any, operations: list[Any]) -> None:
    """MLIR's bindings give a resource's bytes only in print."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    constants = [each for each in operations if each.name == "stablehlo.constant"]
    constants = [x for x in constants if not isinstance(x.attributes["value"], ir.DenseElementsAttr)]
    resources = dict(_RESOURCE.findall(str(module).partition("{-#")[2])) if constants else {}
    for constant in constants:
        if not (named := re.match(r'dense_resource<"?(.*?)"?> :', str(constant.attributes["value"]))):
            continue
        if data := resources.get(named[1]):
            value: Any = f'"0x{data}"'
            if str(constant.result.type.element_type) == "i1":  # A resource has a byte for each.
                value = np.frombuffer(bytes.fromhex(data), bool).reshape(constant.result.type.shape).tolist()
                value = str(value).lower()
            constant.attributes["value"] = ir.Attribute.parse(f"dense<{value}> : {constant.result.type}")
            continue
        with constant.location, ir.InsertionPoint(constant):
            stand_in = stablehlo.CustomCallOp([constant.result.type], [], _ELIDED)
        constant.result.replace_all_uses_with(stand_in.result)
        constant.erase()
