"""What a user can ask of one compilation."""

import json
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral, Real
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any, Self

from xlab.device_options import DEVICE_FORMS
from xlab.errors import InvalidInputError, did_you_mean
from xlab.xla_flags import option_for, read_flags

#: An array's axes from fastest to slowest in memory, as HLO writes them in braces. None is row-major.
MinorToMajor = tuple[int, ...] | None
_Names = str | Sequence[str]
_Edges = Sequence[Sequence[str]]
_Layouts = Sequence[Sequence[int] | None]
#: Launch choices by name, such as (("stages", 3),).
_Choices = tuple[tuple[str, int | str], ...]
_Place = str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings for `xlab.compile`. Lists do wherever tuples are shown.

    target: the GPU to compile for, such as "h100", or the path of a description that `xlab.calibrate` wrote.
        By default the attached one, else the H100.
    optimization_level: 0 runs only the passes that code generation needs, 1 also simplifies, 2 also fuses,
        and 3 also batches small kernels and unrolls loops to spare copies.
    disable_hlo_passes: names of passes or pipelines to skip.
    enable_hlo_passes_only: if not empty, skip all others, but for those that code generation needs.
    strict_math: forbid whatever can change a floating-point result: inexact rewrites, excess
        precision, fused multiply-add contraction and hardware approximations.
    enable_fast_min_max: let a kernel's minimum and maximum pass over a NaN instead of giving it.
    fuse: (producer, consumer) pairs that must share a kernel, whatever the predicted cost.
    split: (producer, consumer) pairs where the producer goes to memory and the consumer reads it there.
        Both name instructions as the fusion pass finds them.
    force_chains: make every chain of products that is legal, however small, and whatever the predicted cost.
    argument_layouts, result_layouts: for each argument or result, its axes from fastest to slowest in
        memory, or None for row-major.
    library, matmul: dots or convolutions, named in the same way, that must be calls of cuBLASLt or
        cuDNN, or generated kernels, whatever the predicted cost.
    use_cudnn: whether the planner may give convolutions to cuDNN. By default it may if that is installed.
    tuning: for dots or convolutions, named in the same way, choices that their generated kernels must take,
        as in {"dot.3": {"tile": "128x128x64", "stages": 3}}. The others are "parts" of a split K, "unit",
        "loads" and "cluster". The planner chooses what is left out, and refuses what cannot be.
    donate_argnums: the numbers of the parameters whose memory a run may overwrite.
    memory_limit: the bytes of device memory that a run may use, arguments and outputs included. To get
        under it, arrays are computed again instead of kept.
    use_spmd_partitioning: partition a sharded program. Without it, one device does the whole program's work.
    allow_spmd_sharding_propagation_to_parameters, allow_spmd_sharding_propagation_to_output: let an argument
        or a result that was given no sharding take one from the program. Without them it is replicated.
    nccl_termination_timeout_seconds: how long a rank waits for the others, or its GPU, before it gives up.
    num_partitions: how many devices share the program's work, if the program does not say.
    num_replicas: how many copies of the program run, each on its own arguments. Arguments and results gain
        a leading dimension of that size.
    device_assignment: the card that runs each partition, replica by replica. By default they are in order.
    topology: "cards_per_node", and one card's "link_gb_per_s" within a node and "network_gb_per_s" between
        nodes. What is left out is as in the target's usual server.
    use_auto_spmd_partitioning: search for the shardings of the arguments that were given none.
    auto_spmd_partitioning_mesh_shape: the mesh that it searches on, such as (2, 4), if not the program's own.
    fdo_profile: measured times, which the latency-hiding scheduler takes in place of predictions: a profile,
        microseconds by kernel name, or a file that `xlab profile --json` wrote or that is in XLA's text form.
    autotune_level: 0 takes the planner's launch choices; 1 to 4 alike time others, and check their outputs.
    load_autotune_results_from, dump_autotune_results_to: a JSON file of results to use, and one to add to.
    per_fusion_autotune_cache_dir: a folder of results to use instead of the user's cache.
    autotune_cache_mode: "update" reads and writes that folder, and "read" never writes it.
    require_complete_aot_autotune_results: stop at a kernel with no stored result, instead of timing it.
    dump_to: a folder to write the compilation into, under XLA's file names.
    dump_hlo_module_re: dump only modules whose name holds this pattern.
    dump_hlo_pass_re: also dump the module around the passes whose name holds this pattern.
    dump_hlo_as_text, dump_hlo_as_proto, dump_hlo_as_dot, dump_hlo_as_html: the forms; text if none is set.
    dump_fusion_visualization: also dump the fusion log.
    dump_hlo_snapshots: also dump the arguments and results of every run.
    """

    target: str | None = None
    optimization_level: int = 3
    disable_hlo_passes: tuple[str, ...] = ()
    enable_hlo_passes_only: tuple[str, ...] = ()
    strict_math: bool = False
    enable_fast_min_max: bool = False
    fuse: tuple[tuple[str, str], ...] = ()
    split: tuple[tuple[str, str], ...] = ()
    force_chains: bool = False
    argument_layouts: tuple[MinorToMajor, ...] = ()
    result_layouts: tuple[MinorToMajor, ...] = ()
    library: tuple[str, ...] = ()
    matmul: tuple[str, ...] = ()
    use_cudnn: bool | None = None
    tuning: tuple[tuple[str, _Choices], ...] = ()
    donate_argnums: tuple[int, ...] = ()
    memory_limit: int | None = None
    use_spmd_partitioning: bool = True
    allow_spmd_sharding_propagation_to_parameters: bool = True
    allow_spmd_sharding_propagation_to_output: bool = True
    nccl_termination_timeout_seconds: int = 120
    num_partitions: int | None = None
    num_replicas: int | None = None
    device_assignment: tuple[int, ...] = ()
    topology: tuple[tuple[str, float], ...] = ()
    use_auto_spmd_partitioning: bool = False
    auto_spmd_partitioning_mesh_shape: tuple[int, ...] = ()
    fdo_profile: tuple[tuple[str, float], ...] = ()
    autotune_level: int = 0
    load_autotune_results_from: str | None = None
    dump_autotune_results_to: str | None = None
    per_fusion_autotune_cache_dir: str | None = None
    autotune_cache_mode: str = "update"
    require_complete_aot_autotune_results: bool = False
    dump_to: str | None = None
    dump_hlo_module_re: str | None = None
    dump_hlo_pass_re: str | None = None
    dump_hlo_as_text: bool = False
    dump_hlo_as_proto: bool = False
    dump_hlo_as_dot: bool = False
    dump_hlo_as_html: bool = False
    dump_fusion_visualization: bool = False
    dump_hlo_snapshots: bool = False

    if TYPE_CHECKING:  # What may be given is wider than what the fields above then hold.

        def __init__(
            self,
            *,
            target: _Place = ...,
            optimization_level: int | str = ...,
            disable_hlo_passes: _Names = ...,
            enable_hlo_passes_only: _Names = ...,
            fuse: _Edges = ...,
            split: _Edges = ...,
            argument_layouts: _Layouts = ...,
            result_layouts: _Layouts = ...,
            library: _Names = ...,
            matmul: _Names = ...,
            tuning: Mapping[str, Mapping[str, int | str]] | Sequence[tuple[str, _Choices]] = ...,
            donate_argnums: int | Sequence[int] = ...,
            device_assignment: Sequence[int] | Sequence[Sequence[int]] = ...,
            topology: Mapping[str, float] | Sequence[tuple[str, float]] = ...,
            auto_spmd_partitioning_mesh_shape: int | Sequence[int] = ...,
            fdo_profile: object = ...,
            load_autotune_results_from: _Place = ...,
            dump_autotune_results_to: _Place = ...,
            per_fusion_autotune_cache_dir: _Place = ...,
            dump_to: _Place = ...,
            **others: bool | float | str | None,
        ) -> None: ...

    def __new__(cls, /, *unnamed: Any, **given: Any) -> Self:
        names = [each.name for each in fields(cls)]
        if unnamed:
            raise InvalidInputError('options are given by name, as in Options(target="h100")')
        for name in given:
            if name not in names:
                listed = f" The options are {', '.join(names)}."
                hint = did_you_mean(option_for(name), names, likeness=0.5) or listed
                raise InvalidInputError(f"there is no option '{name}'.{hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, (wanted, convert) in _FORMS.items():
            try:
                object.__setattr__(self, name, convert(getattr(self, name)))
            except TypeError:
                raise InvalidInputError(f"{name} must be {wanted}, not {getattr(self, name)!r}") from None
        if self.strict_math and self.enable_fast_min_max:
            raise InvalidInputError("strict_math forbids enable_fast_min_max. Set one or the other")
        if self.auto_spmd_partitioning_mesh_shape and not self.use_auto_spmd_partitioning:
            raise InvalidInputError("auto_spmd_partitioning_mesh_shape needs use_auto_spmd_partitioning=True")
        if self.use_auto_spmd_partitioning and not self.use_spmd_partitioning:
            raise InvalidInputError("use_auto_spmd_partitioning needs use_spmd_partitioning=True")

    @classmethod
    def from_xla_flags(cls, flags: str | Sequence[str], **others: Any) -> Self:
        """Options from flags as `XLA_FLAGS` takes them. A warning lists the flags and values that xlab lacks.

        Keywords set further options, and win over the flags.
        """
        found, ignored = read_flags(flags, asdict(cls()))
        options = cls(**found | others)
        if ignored:
            warnings.warn(f"ignoring what xlab has no option for: {', '.join(ignored)}", stacklevel=2)
        return options

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of `to_json`. An option that is left out has its default."""
        try:
            given = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"the options are not JSON text: {error}") from None
        if not isinstance(given, dict):
            raise InvalidInputError('options in JSON are one object, such as {"target": "h100"}')
        return cls(**given)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def _changed(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self) if getattr(self, x.name) != x.default}

    def _files(self) -> list[str]:
        """The names that may be of files that a compilation reads."""
        named = self.target, self.load_autotune_results_from, self.dump_autotune_results_to
        return [each for each in (*named, getattr(self.fdo_profile, "file", None)) if each]

    def _portable(self) -> Self:
        """Without what names places on this machine, so that no saved file says where to read or write."""
        local = [name for name in _FORMS if name.startswith("dump_") or _FORMS[name] is _PATH]
        local.append("require_complete_aot_autotune_results")  # It is about the results in those places.
        kept = {name: value for name, value in self._changed().items() if name not in local}
        return type(self)(**kept)._without_folders()

    def _without_folders(self) -> Self:
        places = {name: getattr(self, name) for name, (_, convert) in _FORMS.items() if convert is _path}
        names: dict[str, Any] = {name: PureWindowsPath(x).name or "." for name, x in places.items() if x}
        return replace(self, **names)

    def __repr__(self) -> str:
        return f"Options({', '.join(f'{name}={value!r}' for name, value in self._changed().items())})"


def _checked(value: Any, is_right: bool) -> Any:
    if not is_right:
        raise TypeError
    return value


def _several(value: Any, convert: Callable[[Any], Any]) -> tuple:
    """A lone name or number stands for a list of one."""
    items = [value] if isinstance(value, str | Integral) else value
    return tuple(dict.fromkeys(map(convert, sorted(items) if isinstance(items, set | frozenset) else items)))


def _name(value: Any) -> str:
    return _checked(value, isinstance(value, str))


def _edge(value: Any) -> tuple[str, ...]:
    return tuple(map(_name, _checked(value, isinstance(value, tuple | list) and len(value) == 2)))


def _number(value: Any) -> int:
    return int(
        _checked(value, isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0)
    )


def _bytes(value: Any) -> int:
    """A float does too, since 8e9 and 0.7 * peak are natural ways to write a size."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return int(_checked(value, is_number and 1 <= value < float("inf")))


def _level(value: Any) -> int:
    """JAX spells levels "O0" to "O3"."""
    level = int(value[1]) if value in ("O0", "O1", "O2", "O3") else _number(value)
    return _checked(level, level <= 3)


def _cache_mode(value: Any) -> str:
    """XLA spells them "READ" and "AUTOTUNE_CACHE_MODE_READ" too."""
    mode = _name(value).lower().removeprefix("autotune_cache_mode_")
    return _checked(mode, mode in ("update", "read"))


def _layout(value: Any) -> MinorToMajor:
    return None if value is None else tuple(map(_number, _checked(value, isinstance(value, tuple | list))))


def _pairs(value: Any) -> list[tuple[str, Any]]:
    """A dict's items, which JSON holds as a list."""
    items = (
        list(value.items())
        if isinstance(value, Mapping)
        else _checked(value, isinstance(value, tuple | list))
    )
    _checked(items, all(isinstance(each, tuple | list) and len(each) == 2 for each in items))
    return [*{_name(name): each for name, each in items}.items()]


def _choices(value: Any) -> _Choices:
    given = dict(_pairs(value))
    for name in given:
        if name not in _CHOICES:
            raise InvalidInputError(f"tuning has no choice '{name}'. Its choices are {', '.join(_CHOICES)}")
    return _checked(tuple((x, _CHOICES[x](given[x])) for x in _CHOICES if x in given), bool(given))


def _tile(value: Any) -> str:
    """(128, 128, 64) does too, and so does "128 × 128 × 64", as the explorer writes it."""
    sizes = value if isinstance(value, tuple | list) else re.split(r"[xX×,]", _name(value))
    text = "x".join(str(each).strip() for each in sizes)
    return _checked(text, bool(re.fullmatch(r"[1-9]\d{0,3}(x[1-9]\d{0,3}){2}", text, re.ASCII)))


def _path(value: Any) -> str | None:
    if value is None:
        return None
    text = _name(os.fspath(value))
    return _checked(text, text != "" and "\0" not in text)


def _pattern(value: Any) -> str | None:
    try:
        return None if value is None else re.compile(_name(value)).pattern
    except re.error:
        raise TypeError from None


_CHOICES: dict[str, Callable[[Any], int | str]] = {
    "tile": _tile,
    "stages": _number,
    "parts": _number,
    "unit": _name,
    "loads": _name,
    "cluster": _number,
}
_TRUTH = "True or False", lambda value: _checked(value, isinstance(value, bool))
_PATH = "a path", _path
_PATTERN = 'a regular expression, such as ".*"', _pattern
_LAYOUTS = (
    "a list of layouts, each None or a list of axes, such as [None, (0, 1)]",
    lambda value: tuple(map(_layout, _checked(value, isinstance(value, tuple | list)))),
)
_NAMES = "a list of names", lambda value: _several(value, _name)
_EDGES = "a list of (producer, consumer) pairs of names", lambda value: _several(value, _edge)
#: For each option, what it must be, in words, and a function that gives its stored form or raises TypeError.
_FORMS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "target": ('the name of a GPU, such as "h100"', _path),
    "disable_hlo_passes": _NAMES,
    "enable_hlo_passes_only": _NAMES,
    "optimization_level": ("0, 1, 2 or 3", _level),
    "strict_math": _TRUTH,
    "enable_fast_min_max": _TRUTH,
    "force_chains": _TRUTH,
    "use_cudnn": ("True, False or None", lambda value: _checked(value, isinstance(value, bool | None))),
    "use_spmd_partitioning": _TRUTH,
    **{f"allow_spmd_sharding_propagation_to_{end}": _TRUTH for end in ("parameters", "output")},
    "use_auto_spmd_partitioning": _TRUTH,
    **DEVICE_FORMS,
    "argument_layouts": _LAYOUTS,
    "result_layouts": _LAYOUTS,
    "nccl_termination_timeout_seconds": (
        "a whole number of seconds, from 1 to a million",
        lambda value: _checked(seconds := _number(value), 0 < seconds <= 10**6),
    ),
    "autotune_level": ("a number from 0 to 4", lambda value: _checked(level := _number(value), level <= 4)),
    "load_autotune_results_from": _PATH,
    "dump_autotune_results_to": _PATH,
    "per_fusion_autotune_cache_dir": _PATH,
    "autotune_cache_mode": ('"update" or "read"', _cache_mode),
    "require_complete_aot_autotune_results": _TRUTH,
    "dump_to": _PATH,
    "dump_hlo_module_re": _PATTERN,
    "dump_hlo_pass_re": _PATTERN,
    **{f"dump_hlo_as_{form}": _TRUTH for form in ("text", "proto", "dot", "html")},
    "dump_fusion_visualization": _TRUTH,
    "dump_hlo_snapshots": _TRUTH,
    "fuse": _EDGES,
    "split": _EDGES,
    "library": _NAMES,
    "matmul": _NAMES,
    "tuning": (
        'choices for each product, such as {"dot.3": {"tile": "128x128x64", "stages": 3}}',
        lambda value: tuple((name, _choices(each)) for name, each in _pairs(value)),
    ),
    "donate_argnums": ("a list of parameter numbers", lambda value: _several(value, _number)),
    "memory_limit": ("a positive number of bytes", lambda value: None if value is None else _bytes(value)),
}
