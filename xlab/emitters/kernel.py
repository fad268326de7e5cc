"""A fusion's code, for the GPU and for the simulator, each generated on first use."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from weakref import WeakValueDictionary

from llvmlite import binding as llvm

from xlab.cost.targets import Target
from xlab.emitters import origins
from xlab.emitters.registry import emitter_named
from xlab.garbage import collecting_seldom
from xlab.gpu import cache
from xlab.gpu.body import Body
from xlab.gpu.elemental import Elements
from xlab.gpu.nvptx import libdevice
from xlab.gpu.nvptx import thread as nvptx
from xlab.gpu.nvptx.hopper import GpuHopperThread
from xlab.gpu.simulator import jit
from xlab.gpu.simulator.block import Request
from xlab.gpu.simulator.hopper import Requests, SimulatedHopperThread
from xlab.gpu.thread import Buffer, Thread
from xlab.hlo import ops
from xlab.hlo.canonical import canonical_module, structure_of
from xlab.hlo.module import Computation, Instruction, Module
from xlab.record.plans import Launch, Plan
from xlab.record.tile_steps import TileStep


@dataclass(frozen=True)
class HostCode:
    """`entries` holds each launch's address, and `buffers` what a fault's buffer number refers to."""

    engine: llvm.ExecutionEngine
    entries: tuple[int, ...]
    buffers: Sequence[Buffer]
    #: For each launch, what its threads stop to ask for, if it uses Hopper's instructions.
    requests: tuple[Mapping[int, Request], ...]


class KernelCode:
    """Fusions that differ only in their names, as a model's layers do, share one generator."""

    def __init__(
        self,
        module: Module,
        instruction: Instruction,
        plan: Plan,
        target: Target,
        strict_math: bool,
        fast_min_max: bool = False,
    ):
        assert isinstance(instruction.op, ops.Fusion)
        body = module.computations[instruction.op.body]
        self._request = (module.computations, body, plan, target, strict_math, fast_min_max)
        self.symbols = tuple(_symbol(launch) for launch in plan.launches)

    @cached_property
    def steps(self) -> tuple[TileStep[object], ...]:
        """Not the shared generator's, since they speak of this fusion's own instructions."""
        computations, body, plan, *_ = self._request
        return emitter_named(plan.emitter).steps(Body(computations, body, plan), plan)

    @property
    def unoptimized_llvm_ir(self) -> str:
        return self.generator.unoptimized_llvm_ir

    @property
    def llvm_ir(self) -> str:
        return self.generator.gpu_code.llvm_ir

    @property
    def ptx(self) -> str:
        return self.generator.gpu_code.ptx

    @property
    def origins(self) -> list[int | None]:
        """For each line of the PTX, the id of the instruction that it computes. A load is its reader's."""
        body = self._request[1]
        users = body.users()
        ids = [next(iter(users[x.id]), x.id) if isinstance(x.op, ops.Parameter) else x.id for x in body]
        return [None if each is None else ids[each] for each in self.generator.positions]

    @property
    def host_code(self) -> HostCode:
        return self.generator.host_code

    @cached_property
    def generator(self) -> "Generator":
        computations, body, plan, target, strict, fast_min_max = self._request
        planned = plan.launches, plan.tuning, plan.in_place
        key = (structure_of(computations, body), planned, target, strict, fast_min_max)
        return _GENERATORS.setdefault(key, Generator(*self._request))


@dataclass(eq=False)
class Generator:
    computations: Mapping[str, Computation]
    computation: Computation
    plan: Plan
    target: Target
    strict: bool
    fast_min_max: bool
    _gpu_code: cache.Generated | None = None
    #: It is long, so it is kept only for someone who has asked to read it.
    _source: str | None = None

    @cached_property
    def key(self) -> str:
        kernel = canonical_module(self.computations, self.computation)
        return cache.key_of(kernel, self.plan, self.target, self.strict, self.fast_min_max)

    @property
    def gpu_code(self) -> cache.Generated:
        if not self.is_ready():
            self.accept(self.generate())
        assert self._gpu_code
        return self._gpu_code

    def is_ready(self) -> bool:
        """Whether the code for the GPU is at hand, or in the cache."""
        if self._gpu_code is None and (found := cache.find(self.key)):
            self._gpu_code = found
        return self._gpu_code is not None

    def accept(self, code: cache.Generated) -> None:
        """Keep what `generate` gave, in this process or in another."""
        self._gpu_code = code
        cache.keep(self.key, code)

    @cached_property
    def positions(self) -> list[int | None]:
        located = partial(origins.LocatedElements, heroes=self.plan.heroes)
        return origins.positions(self.gpu_code.ptx, self._compile(self._write(located)).ptx)

    @property
    def unoptimized_llvm_ir(self) -> str:
        self._source = self._source or self._write()
        return self._source

    def generate(self) -> cache.Generated:
        with collecting_seldom():  # The IR is many objects, which all stay alive until it is printed.
            return self._compile(self._source or self._write())

    def _write(self, elements: Callable[[Thread, Body], Elements] = Elements) -> str:
        """The LLVM IR as the emitter writes it."""
        module = nvptx.new_module(self.target)
        self._emit(partial(GpuHopperThread, module, strict=self.strict, target=self.target), elements)
        return str(module)

    def _compile(self, source: str) -> cache.Generated:
        library = libdevice.fingerprint() if libdevice.PREFIX in source else None
        return cache.Generated(*nvptx.compile_ir(source, self.target), library)

    @cached_property
    def host_code(self) -> HostCode:
        module, buffers, requests = jit.new_module(), list[Buffer](), Requests()
        self._emit(
            partial(SimulatedHopperThread, module, strict=self.strict, buffers=buffers, requests=requests)
        )
        engine, symbols = jit.load(module), [_symbol(each) for each in self.plan.launches]
        entries = tuple(map(engine.get_function_address, symbols))
        return HostCode(engine, entries, buffers, tuple(requests[each] for each in symbols))

    def _emit(
        self,
        new_thread: Callable[[str, Launch, list[str]], Thread],
        elements: Callable[[Thread, Body], Elements] = Elements,
    ) -> None:
        if not self.plan.launches:
            return
        body = Body(self.computations, self.computation, self.plan)
        arguments = [f"operand {n}" for n in range(len(self.computation.parameters))]
        arguments += [f"output {n}" for n in range(len(self.computation.root.shape.leaves))]
        arguments += ["scratch"] * bool(self.plan.scratch_bytes)

        @contextmanager
        def open(launch: Launch) -> Iterator[Elements]:
            thread = new_thread(_symbol(launch), launch, arguments)
            thread.fast_min_max = self.fast_min_max
            yield elements(thread, body)
            thread.finish()

        emit = emitter_named(self.plan.emitter).emit
        assert emit is not None
        emit(open, self.plan)


_GENERATORS: WeakValueDictionary[Hashable, Generator] = WeakValueDictionary()


def _symbol(launch: Launch) -> str:
    return f"xlab_{launch.name}"
