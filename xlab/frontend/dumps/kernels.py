"""The kernels of XLA's last module, with their launches and code where the dump has those."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from xlab.analysis.cost import BYTES, instruction_cost
from xlab.analysis.traffic import touched_bytes
from xlab.cost.floor import is_bookkeeping, least_work
from xlab.frontend.dumps import protos
from xlab.frontend.dumps.catalog import Dumped
from xlab.frontend.dumps.files import File
from xlab.hlo import ops
from xlab.hlo.module import Computation, Instruction, Module
from xlab.record.logged import DumpedKernel
from xlab.record.plans import Launch, Plan, Work

LIBRARY, COPY = "XLA library", "XLA copy"

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_CONTROL = ("while", "conditional", "call", "async-start")
_BACKEND_KIND = re.compile(r'"kind": ?"__([\w$]+)"')
_THUNK = re.compile(r"^ *(\d+): (\w+) +\[.*?\] *(.*)$", re.MULTILINE)
_LAUNCH = re.compile(r"(\S+) grid: \[([\d, ]+)\] threads: \[([\d, ]+)\] +shared_memory: (\d+)")
_DEFINITION = re.compile(r'^define [^@\n]*@"?([^"(\s]+)|\.entry +([\w$]+)', re.MULTILINE)


def read_kernels(dumped: Dumped, module: Module) -> tuple[DumpedKernel, ...]:
    """In the module's order, which is the launch order once it is scheduled."""
    launches = _launches(dumped)
    ptx, optimized = dumped.ending("ptx"), dumped.ending("ir-with-opt.ll")
    listings = [cache(partial(_by_symbol, each)) for each in (optimized, ptx)]
    kernels = []
    for home, each in _launched(module, module.entry, {module.entry_name}):
        own = launches.get(each.name, [])
        emitter = COPY if each.name in launches and not own else _emitter(each)
        plan = Plan(
            emitter=emitter,
            space=(),
            launches=tuple(own),
            work=_work(module, home, each),
            predicted_us=math.nan,
        )
        symbols = tuple(launch.name for launch in own) or (re.sub(r"\W", "_", each.name),)
        has_code = (ptx or optimized) and emitter not in (LIBRARY, COPY)
        code = _Code(each.name, symbols, *listings) if has_code else None
        kernels.append(DumpedKernel(module, home.name, each, plan, code, symbols))
    return tuple(kernels)


def _work(module: Module, home: Computation, instruction: Instruction) -> Work:
    if isinstance(instruction.op, ops.CustomCall | ops.Opaque):
        return least_work(module, home, instruction)
    cost = instruction_cost(module, home, instruction)
    written = int(cost.get(f"{BYTES}out{{}}", 0))
    read = max(int(cost[BYTES]) - written, 0)
    if isinstance(instruction.op, ops.Fusion):
        most_read, most_written = touched_bytes(module.computations[instruction.op.body])
        read, written = min(read, most_read), min(written, most_written)
    return Work(bytes_read=read, bytes_written=written)


def _launched(module: Module, home: Computation, seen: set[str]) -> Iterator[tuple[Computation, Instruction]]:
    for each in home:
        if each.opcode in _CONTROL:
            for name in each.op.calls:
                if name not in seen:
                    seen.add(name)
                    yield from _launched(module, module.computations[name], seen)
        elif each.opcode not in _FREE and not is_bookkeeping(each):
            yield home, each


def _emitter(instruction: Instruction) -> str:
    """In XLA's words: a fusion's kind, or for a custom one what its backend config calls it."""
    op = instruction.op
    if not isinstance(op, ops.Fusion):
        return LIBRARY if op.opcode in ("custom-call", "dot", "convolution", "fft") else f"XLA {op.opcode}"
    kind = _BACKEND_KIND.search(dict(instruction.attributes).get("backend_config", ""))
    words = kind[1].replace("fusion", "").strip("_$").replace("_", " ") if kind else op.kind[1:].lower()
    return f"XLA {words}"


def _launches(dumped: Dumped) -> dict[str, list[Launch]]:
    """By instruction, its launches in order. A sort has several, and a plain copy none.

    The sequence names a kernel whose code is shared after its twin, so the instruction's name is taken from
    the metadata with the same thunk number.
    """
    if not {"thunk_metadata.txt", "thunk_sequence.txt"} <= dumped.others.keys():
        return {}
    thunks = map(protos.fields, protos.messages(dumped.others["thunk_metadata.txt"].text(), "thunk_metadata"))
    names = {each.get("thunk_id"): each.get("profile_annotation", "") for each in thunks}
    found: dict[str, list[Launch]] = {}
    name = ""
    for number, kind, rest in _THUNK.findall(dumped.others["thunk_sequence.txt"].text()):
        name = names.get(number.lstrip("0"), name)  # What a dynamic slice wraps has no metadata of its own.
        if launch := _LAUNCH.match(rest):
            blocks, threads = (math.prod(map(int, re.findall(r"\d+", launch[n]))) for n in (2, 3))
            found.setdefault(name, []).append(Launch(launch[1], blocks, threads, int(launch[4])))
        elif kind == "kCopy":
            found.setdefault(name, [])
    return found


def _by_symbol(files: Sequence[File]) -> dict[str, File]:
    return {llvm or ptx: file for file in files for llvm, ptx in _DEFINITION.findall(file.text())}


class _Code:
    """The dumped files that define a kernel's launches, and maybe others. It is empty if there are none."""

    steps = ()
    unoptimized_llvm_ir = None

    def __init__(self, name: str, symbols: tuple[str, ...], *listings: Callable[[], dict[str, File]]) -> None:
        self._names, self._listings, self.symbols = (name, *symbols), listings, symbols

    @property
    def llvm_ir(self) -> str:
        return self._text(self._listings[0]())

    @property
    def ptx(self) -> str:
        return self._text(self._listings[1]())

    def _text(self, files: dict[str, File]) -> str:
        return "\n".join(each.text() for each in dict.fromkeys(files[x] for x in self._names if x in files))
