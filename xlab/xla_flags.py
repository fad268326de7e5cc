"""XLA's command-line flags as xlab's options. An option has its flag's name, less `xla_` or `xla_gpu_`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from xlab.errors import InvalidInputError, nearest

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
#: Flags that have an option of another name.
_RENAMED = {
    "xla_backend_optimization_level": "optimization_level",
    "xla_gpu_experimental_autotune_cache_mode": "autotune_cache_mode",
    "xla_gpu_pgle_profile_file_or_directory_path": "fdo_profile",
}
#: Flags that set another option: its name, then its value when on and when off. None leaves it alone.
_SWITCHES = {
    "xla_disable_all_hlo_passes": ("optimization_level", 0, None),
    "xla_allow_excess_precision": ("strict_math", None, True),
}
#: The options that read a flag's text by themselves.
_READ_AS_TEXT = ("device_assignment", "auto_spmd_partitioning_mesh_shape", "topology", "fdo_profile")
#: XLA has hundreds of flags, many alike. Only one this close to a known flag is taken for a slip.
_SLIP = 0.93
#: The passes and pipelines that xlab can switch off, which a test keeps in step. XLA has hundreds more.
SWITCHABLE = frozenset(
    {"preparation", "simplification", "layout", "fusion", "post-fusion", "memory"}
    | {"algsimp", "cse", "dce", "constant-folding", "tuple-simplifier", "simplify-conditional"}
    | {"convolution-canonicalizer", "dot-canonicalizer", "reduction-splitter", "simplify-while-loops"}
    | {"while-loop-constant-sinking", "while-loop-invariant-code-motion", "while-loop-trip-count-annotator"}
    | {"float-normalization", "simplify-fp-conversions", "fp-contraction", "loop-double-buffering"}
    | {"chains", "chain-pieces", "forward-result", "chain-preparation", "chain-finder"}
    | {"topk-rewriter", "small-products"}
    | {"factor-out", "running-maximum", "skip-tiles"}
    | {"spmd", "collective-combiner"}
    | {"reduce-scatter-creator", "collective-major-dimension", "automatic"}
    | {"collective-order", "collectives-schedule-linearizer"}
    | {"overlap", "async-collective-creator", "latency-hiding-scheduler"}
    | {"priority-fusion", "horizontal-fusion", "autotuning", "scheduling", "rematerialization"}
    | {"in-place-donation", "convolution-phases", "convolution-layout", "layout-propagation"}
    | {"one-pass", "factor-out-of-sum", "rescaled-sum", "running-moments", "scan-finder"}
)
_XLAS_RESULTS = r".*\.(?:pb|pbtxt|txtpb|textproto|prototxt)"
#: For each option, the values that XLA takes and that mean nothing to xlab.
_FOREIGN = {
    "autotune_level": r"-\d+|[5-9]|[1-9]\d+",
    "autotune_cache_mode": r"(?i)(?:autotune_cache_mode_)?unspecified",
    "dump_to": r"-|sponge|test_undeclared_outputs_dir",
    "load_autotune_results_from": _XLAS_RESULTS,
    "dump_autotune_results_to": _XLAS_RESULTS,
}


def read_flags(flags: str | Sequence[str], defaults: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The options that the flags set, and the flags or values that have none.

    As in XLA, the last of a name wins.
    """
    known = {f"{prefix}{name}": name for name in defaults for prefix in ("xla_", "xla_gpu_")} | _RENAMED
    found: dict[str, Any] = {}
    switched: dict[str, Any] = {}
    ignored: list[str] = []
    for word in _words(flags):
        flag, has_value, text = word.lstrip("-").partition("=")
        if not word.startswith("-") or not flag:
            raise InvalidInputError(f"expected a flag such as --xla_dump_to=FOLDER, found {word!r}")
        if flag in _SWITCHES:
            name, on, off = _SWITCHES[flag]
            switched[name] = on if _value(flag, text if has_value else None, False) else off
        elif flag in known and text and re.fullmatch(_FOREIGN.get(known[flag], ""), text):
            found.pop(known[flag], None)
            ignored.append(f"--{flag}={text}")
        elif known.get(flag) in _READ_AS_TEXT and text:
            found[known[flag]] = text
        elif flag in known:
            value = _value(flag, text if has_value else None, defaults[known[flag]])
            if "hlo_passes" in flag and (foreign := [each for each in value if not _is_own_pass(each)]):
                value = [each for each in value if each not in foreign]
                ignored.append(f"--{flag}={','.join(foreign)}")
            found[known[flag]] = value
        elif not flag.startswith("xla_cpu_") and (near := nearest(flag, [*known, *_SWITCHES], _SLIP)):
            raise InvalidInputError(f"there is no flag --{flag}. Did you mean --{near}?")
        else:
            ignored.append(f"--{flag}")
    if switched.get("strict_math") and found.pop("enable_fast_min_max", False):  # which strict_math forbids
        ignored.append("--xla_gpu_enable_fast_min_max")
    return found | {name: x for name, x in switched.items() if x is not None}, list(dict.fromkeys(ignored))


def _is_own_pass(name: str) -> bool:
    """A slip for one counts too, so that compiling can say which was meant."""
    return nearest(name.replace("_", "-"), SWITCHABLE, _SLIP) is not None


def option_for(flag: str) -> str:
    """The name that a flag's option would have."""
    if flag in _SWITCHES:
        return _SWITCHES[flag][0]
    return _RENAMED.get(flag) or flag.removeprefix("xla_").removeprefix("gpu_")


def _words(flags: str | Sequence[str]) -> list[str]:
    if not isinstance(flags, str):
        if not isinstance(flags, list | tuple) or not all(isinstance(each, str) for each in flags):
            raise InvalidInputError(f"flags are text, as in XLA_FLAGS, or a list of words, not {flags!r}")
        return list(flags)
    lexer = shlex.shlex(flags.replace("\\\n", " "), posix=True)
    # Backslashes belong to the patterns and paths that hold them.
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise InvalidInputError(f"a quotation mark in the flags is not closed: {flags}") from None


def _value(flag: str, text: str | None, default: Any) -> Any:
    if isinstance(default, bool):
        if text is not None and text.lower() not in _TRUTHS:
            raise InvalidInputError(f"--{flag} must be true or false, not {text!r}")
        return text is None or _TRUTHS[text.lower()]
    if text is None:
        raise InvalidInputError(f"--{flag} needs a value, as in --{flag}=VALUE")
    if isinstance(default, tuple):
        return [each.strip() for each in text.split(",") if each.strip()]
    if isinstance(default, int) and text.isdecimal():
        return int(text)
    return text or default
