"""Every use of what JAX and jaxlib keep private, and so may move between releases.

Conversions end in HLO text with all its constants written out, which is the one form that xlab parses.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import CodeType
from typing import Any
from unittest.mock import patch

import numpy as np

from xlab.errors import InvalidInputError, UnsupportedError
from xlab.frontend.jax.accuracy import lower_exp2, lower_logistic
from xlab.frontend.jax.callbacks import lower_callback
from xlab.hlo.messages import with_dropped_constants_elided
from xlab.hlo.numerics import even_step
from xlab.hlo.types import ELEMENT_TYPES

#: The target of the custom call that stands in for a large constant, followed by the constant's number.
CAPTURED = "xlab.captured."

#: 9.19, which has all that JAX asks for.
_CUDNN_VERSION = 91900

OWN_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"


def proto_to_text(proto: bytes) -> str | None:
    """None if this is not a serialised HloModuleProto."""
    from google.protobuf.message import DecodeError
    from jaxlib import _hlo

    try:
        return _text(_hlo.HloModule.from_serialized_hlo_module_proto(with_dropped_constants_elided(proto)))
    except DecodeError:
        return None
    except (RuntimeError, ValueError) as error:
        if "Failed to deserialize" in str(error):
            return None
        raise InvalidInputError(f"XLA cannot read this HLO proto: {str(error)[:1000]}") from None


def text_to_proto(text: str) -> bytes:
    """A serialised HloModuleProto."""
    from jaxlib import _hlo

    with _exporting("parse the module"):
        return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def proto_to_stablehlo(proto: bytes) -> str:
    """MLIR text, with source locations and every constant written out."""
    with _as_mlir(proto) as module:
        return module.operation.get_asm(enable_debug_info=True)


def proto_to_portable_artifact(proto: bytes) -> bytes:
    """Versioned bytecode, which a StableHLO up to four weeks older reads too, as with `jax.export`."""
    from jax.extend.mlir import serialize_portable_artifact
    from jaxlib.mlir.dialects import stablehlo

    age = stablehlo.StablehloCompatibilityRequirement.WEEK_4
    with _as_mlir(proto) as module:
        return serialize_portable_artifact(module, stablehlo.get_version_from_compatibility_requirement(age))


@contextmanager
def _as_mlir(proto: bytes) -> Iterator[Any]:
    from jax.extend.mlir import hlo_to_stablehlo
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.mlir import ir

    with _exporting("convert the module to StableHLO", ir.MLIRError), make_ir_context():
        yield ir.Module.parse(hlo_to_stablehlo(proto))


@contextmanager
def _exporting(task: str, *errors: type[Exception]) -> Iterator[None]:
    import jaxlib.version

    errors += (RuntimeError, ValueError)
    try:
        yield
    except errors as error:
        release = jaxlib.version.__version__
        raise UnsupportedError(f"jaxlib {release} cannot {task}: {str(error)[:1000]}") from None


def stablehlo_to_text(program: str | bytes) -> str:
    """`program` is MLIR text, bytecode or a portable artifact."""
    from jaxlib import _jax

    try:
        convert = _jax.mlir.mlir_module_to_xla_computation
        return _text(convert(program, use_tuple_args=False, return_tuple=False).get_hlo_module())
    except (RuntimeError, ValueError) as error:
        place = re.search(r"-:(\d+):(\d+): error: (.*)", str(error))
        cause = "line {}, column {}: {}".format(*place.groups()) if place else str(error)
        raise InvalidInputError(f"XLA cannot read this StableHLO: {cause[:1000]}") from None


def lower_whole(traced: Any, platforms: tuple[str, ...]) -> Any:
    """Lower with captured arrays inside, as `jax.export` does. From 0.12, JAX would make them parameters."""
    from jax.interpreters.mlir import LoweringParameters

    rules = _accuracy_rules() + _host_rules()
    parameters = LoweringParameters(hoist_constants_as_args=False, override_lowering_rules=rules)
    with _assuming_a_card():
        return traced.lower(lowering_platforms=platforms, _private_parameters=parameters)


def _assuming_a_card() -> AbstractContextManager[object]:
    """From JAX 0.11, Pallas asks which card a kernel is for. Any will do, since xlab only draws the call."""
    if cards := sys.modules.get("jax._src.pallas.triton.gpu_info"):
        return patch.dict(cards.registry, cpu=lambda: cards.get_gpu_info_from_version(cards.GpuVersion.H100))
    return nullcontext()


@cache
def _accuracy_rules() -> Any:
    """The same objects every time, since JAX caches its lowerings by them."""
    from jax import lax
    from jax._src.interpreters.mlir import _lowerings
    from jax._src.lax.lax import accuracy_attr

    def lower(primitive: Any, rule: Any, context: Any, x: Any, accuracy: Any) -> Any:
        if accuracy is None or accuracy is lax.AccuracyMode.DEFAULT:
            return _lowerings[primitive].rule(context, x, accuracy=accuracy)
        return [rule(x, accuracy_attr(accuracy))]

    rules = {lax.logistic_p: lower_logistic, lax.exp2_p: lower_exp2}
    return tuple((primitive, partial(lower, primitive, rule)) for primitive, rule in rules.items())


@cache
def _host_rules() -> Any:
    """Rules for what runs on the host: callbacks, and two factorizations that JAX has only for a CPU."""
    from jax._src import callback, debugging
    from jax._src.interpreters.mlir import _platform_specific_lowerings
    from jax.lax import linalg

    on_cpu = _platform_specific_lowerings["cpu"]
    return (
        (callback.pure_callback_p, partial(lower_callback, callback.pure_callback_impl, True)),
        (callback.io_callback_p, partial(lower_callback, callback.io_callback_impl, False)),
        (debugging.debug_callback_p, partial(lower_callback, debugging.debug_callback_impl, False)),
        (debugging.debug_print_p, partial(lower_callback, debugging.debug_print_impl, False)),
        *((each, on_cpu[each].rule) for each in (linalg.schur_p, linalg.hessenberg_p)),
    )


def _is_arange(value: Any) -> bool:
    """Such a constant stays in the text, so that a mask made from it is known before the program runs."""
    return str(value.type.element_type) == "i32" and even_step(_array(value)) == 1


def lowered_to_text(lowered: Any, largest_constant: int) -> tuple[str, list[np.ndarray]]:
    """A lowered function as HLO text, and the constants of more elements, which become `CAPTURED` calls."""
    from jax._src.interpreters.mlir import refine_polymorphic_shapes
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    whole, shapes = lowered.compiler_ir("stablehlo"), lowered._lowering.compile_args.get("shape_poly_state")
    if shapes and shapes.uses_dim_vars:  # It calls an export with symbolic shapes, and gives them sizes.
        try:
            whole = refine_polymorphic_shapes(whole)
        except ValueError as error:
            raise InvalidInputError(f"the sizes do not fit the export: {error.__cause__}") from None
    module = whole.operation.clone()  # JAX caches the original.
    constants: list[Any] = []

    def collect(operation: Any) -> Any:
        # MLIR's bindings cannot hand over every complex constant, so those stay in the text.
        if operation.name == "stablehlo.constant" and "complex" not in str(operation.result.type):
            value = operation.attributes["value"]
            if (
                isinstance(value, ir.DenseElementsAttr)
                and not value.is_splat
                and len(value) > largest_constant
                and not _is_arange(value)
            ):
                constants.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    numbers: dict[Any, int] = {}
    for constant in constants:
        number = numbers.setdefault(constant.attributes["value"], len(numbers))
        with module.context, constant.location, ir.InsertionPoint(constant):
            stand_in = stablehlo.CustomCallOp([constant.result.type], [], f"{CAPTURED}{number}")
        constant.result.replace_all_uses_with(stand_in.result)
        constant.erase()
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    return stablehlo_to_text(bytecode.getvalue()), [_array(value) for value in numbers]


@dataclass(frozen=True)
class Jitted:
    """A function as it was before `jax.jit` or `nnx.jit`, and what that was told about its arguments.

    It `is_pure` if it was under `jax.jit`, whose caller sees no change to an argument other than a ref.
    """

    function: Callable[..., Any]
    static_argnums: tuple[int, ...] = ()
    static_argnames: tuple[str, ...] = ()
    donate_argnums: tuple[int, ...] = ()
    is_pure: bool = False
    devices: int = 1
    #: `in_shardings` and `out_shardings`, where it was given any.
    shardings: Mapping[str, Any] = field(default_factory=dict)


def unwrap_jit(function: Any) -> Jitted:
    import jax

    # By type, because a decorator around a jitted function copies its attributes.
    if is_pure := type(function) is type(jax.jit(abs)):
        inner, info = function._fun, function._jit_info
    elif _is_nnx_jit(function):
        inner, info = function.fun, function.jitted_fn._jit_info
    else:
        return Jitted(function)
    return Jitted(
        inner,
        info.static_argnums,
        info.static_argnames,
        info.donate_argnums,
        is_pure,
        _devices(info),
        _shardings(info),
    )


def _is_nnx_jit(function: Any) -> bool:
    is_flax = type(function).__module__.startswith("flax.nnx.")
    return is_flax and hasattr(function, "jitted_fn") and not getattr(function, "partial_args", ())


def _shardings(info: Any) -> dict[str, Any]:
    """A function whose shardings all name one device is traced as if it had none."""
    import jax

    found, mesh = {}, jax.sharding.get_abstract_mesh()
    for name in ("in_shardings", "out_shardings") if _devices(info) > 1 else ():
        leaves = getattr(info, f"{name}_leaves")
        named = (jax.NamedSharding(mesh, each) if isinstance(each, jax.P) else each for each in leaves)
        given = [each if isinstance(each, jax.sharding.Sharding) else None for each in named]
        if any(each is not None for each in given):
            found[name] = getattr(info, f"{name}_treedef").unflatten(given)
    return found


def _devices(info: Any) -> int:
    """How many a jitted function's shardings name. A bare PartitionSpec is for the mesh that is now set."""
    import jax

    mesh, shardings = (
        jax.sharding.get_abstract_mesh(),
        (*info.in_shardings_leaves, *info.out_shardings_leaves),
    )
    counts = (mesh.size if isinstance(x, jax.P) else getattr(x, "num_devices", 1) for x in shardings)
    return max(counts, default=1)


@contextmanager
def assuming_cudnn() -> Iterator[None]:
    """Let `implementation="cudnn"` trace anywhere. xlab expands that call, and needs no card for it."""
    from jax._src.cudnn import fused_attention_stablehlo as attention

    with patch.multiple(
        attention, check_cudnn_version=lambda: _CUDNN_VERSION, check_compute_capability=lambda least: True
    ):
        yield


@cache
def hide_own_frames() -> None:
    """Keep xlab's files out of the stacks that JAX records, as JAX keeps its own out."""
    from jax._src import source_info_util

    source_info_util.register_exclusion(OWN_FOLDER)


def code_that_ran(traced: Any) -> list[CodeType]:
    """The Python code on the stacks that JAX recorded while it traced."""
    from jax._src.core import subjaxprs

    codes: dict[int, CodeType] = {}
    seen, pending = set(), [traced.jaxpr.jaxpr]
    while pending:
        if (jaxpr := pending.pop()) not in seen:
            seen.add(jaxpr)
            pending += subjaxprs(jaxpr)
            for stack in filter(None, (each.source_info.traceback for each in jaxpr.eqns)):
                codes.update((id(code), code) for code in stack.raw_frames()[0])
    return list(codes.values())


def _array(value: Any) -> np.ndarray:
    """MLIR hands NumPy's own types over as buffers. The others it only prints, as hexadecimal bytes."""
    name = str(value.type.element_type).lower()
    type = ELEMENT_TYPES.get(spelled := name.replace("ui", "u").replace("i", "s"))
    if name == "i1" or (type and type.dtype.kind in "iu") or name in ("f16", "f32", "f64"):
        return np.array(value)
    data = bytes.fromhex(str(value).split('"')[1][2:])
    return np.frombuffer(data, ELEMENT_TYPES[spelled].dtype).reshape(value.type.shape)


def _text(module: Any) -> str:
    from jaxlib import _hlo

    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    options.print_metadata = True
    options.print_backend_config = True
    return module.to_string(options)


@contextmanager
def without_persistent_cache() -> Iterator[None]:
    """JAX decides once whether to use its cache on disk, so that decision is forgotten on both sides."""
    from jax._src import config
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    reset_cache()
    try:
        with config.enable_compilation_cache(False):
            yield
    finally:
        reset_cache()


def compile_text(text: str, overrides: Mapping[str, Any]) -> Any:
    """XLA's executable of HLO text, for JAX's first device. `overrides` are XLA's flags."""
    import jax
    from jax.extend import backend
    from jaxlib import xla_client

    options, devices = xla_client.CompileOptions(), xla_client.DeviceList((jax.devices()[0],))
    options.env_option_overrides = list(overrides.items())
    return backend.get_backend().compile_and_load(proto_to_stablehlo(text_to_proto(text)), devices, options)


def timed_launches(executable: Any, inputs: Sequence[Any]) -> list[tuple[str, float]]:
    """Run an executable once, and give each launch's symbol and microseconds, as CUPTI reports them."""
    import jax
    from jax.experimental.mosaic.gpu import profiler

    if profiler.mosaic_gpu_lib is None:
        raise RuntimeError("this installation of JAX has no CUPTI profiler")
    cupti = profiler.mosaic_gpu_lib._mosaic_gpu_ext
    jax.block_until_ready(inputs)
    cupti._cupti_init()
    try:
        jax.block_until_ready(executable.execute(list(inputs)))
    finally:
        # CUPTI stays attached: tearing it down is not safe while CUDA graphs are alive.
        timings = cupti._cupti_get_timings(False)
    return [(symbol, ms * 1e3) for symbol, ms in timings]
