"""Hopper's instructions for the simulator.

Most of them are *requests*: the thread leaves its operands in the block's registers and stops, and
`clusters.py` carries the instruction out in NumPy, for a whole warp group at once. So the generated code
stays short, and a kernel that makes no request keeps the quicker scheduler.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from llvmlite import ir

from xlab.cost.hardware import WARP, WARP_GROUP
from xlab.gpu.builder import Builder, Lanes, Scalar, register_type
from xlab.gpu.hopper_thread import Accumulators, HopperThread, Mbarrier, RegisterOperand, SharedOperand
from xlab.gpu.matrix_thread import Fragment
from xlab.gpu.simulator import barriers, copy_engine, wgmma
from xlab.gpu.simulator.block import FENCES, OPERANDS, WORDS, Request
from xlab.gpu.simulator.matrix import SimulatedMatrixThread
from xlab.gpu.simulator.races import COPIED_BY, Access, emit_watch, history_shape
from xlab.gpu.simulator.thread import get, put, state_pointer
from xlab.gpu.thread import Buffer
from xlab.hlo.types import S32, S64, U16, ElementType
from xlab.record.plans import Launch
from xlab.record.tensor_maps import PIECE_BYTES, TensorMap

#: For each launch's symbol, the request at each place where its threads stop.
Requests = dict[str, dict[int, Request]]


class _SimulatedAccumulators(Accumulators):
    def __init__(self, thread: "SimulatedHopperThread", type: ElementType, columns: int) -> None:
        super().__init__(type, columns)
        self._thread = thread

    def get(self, numbers: Sequence[int]) -> list[Scalar]:
        self._thread.request(partial(wgmma.get_sums, accumulators=self))
        return [self._thread.read_register(WORDS + n, self.type) for n in numbers]

    def set(self, values: Sequence[Scalar]) -> None:
        assert len(values) == self.count
        self._thread.write_registers(WORDS, values)
        self._thread.request(partial(wgmma.set_sums, accumulators=self))


class SimulatedHopperThread(SimulatedMatrixThread, HopperThread):
    def __init__(
        self,
        module: ir.Module,
        symbol: str,
        launch: Launch,
        arguments: Sequence[str],
        strict: bool,
        buffers: list[Buffer],
        requests: Requests,
    ) -> None:
        super().__init__(module, symbol, launch, arguments, strict, buffers)
        self._requests = requests.setdefault(symbol, {})
        signature = ir.FunctionType(ir.VoidType(), [*[ir.PointerType()] * 2, *[register_type(S32)] * 5])
        self._watcher = ir.Function(module, signature, f"{symbol}_watch")

    def finish(self) -> None:
        """Only now is it known whether accesses need watching. If not, the watcher is empty."""
        super().finish()
        b = Builder(self._watcher)
        self._watcher.linkage = "internal"
        if self._requests:
            emit_watch(self.launch, b)
        b.llvm.ret_void()

    def request(
        self,
        perform: Callable[..., Iterator[str] | None],
        *operands: Scalar,
        together: int = 1,
        name: str = "",
    ) -> None:
        self.write_registers(OPERANDS, [each.resize(S32) for each in operands])
        self._suspend(+1)
        self._requests[self._sites] = Request(name, perform, len(operands), together)

    def read_register(self, row: int, type: ElementType) -> Scalar:
        return get(self, self._registers, self.constant(row * self.launch.threads), type)

    def write_registers(self, first_row: int, values: Sequence[Scalar]) -> None:
        for row, value in enumerate(values, first_row):
            put(self, self._registers, self.constant(row * self.launch.threads), value)

    def load(self, buffer: Buffer, offset: Scalar, count: int = 1) -> Lanes:
        lanes = super().load(buffer, offset, count)
        self._watch(buffer, offset, count, Access.LOAD)
        return lanes

    def store(self, buffer: Buffer, offset: Scalar, lanes: Lanes) -> None:
        super().store(buffer, offset, lanes)
        self._watch(buffer, offset, len(lanes), Access.STORE)

    def copy_async(
        self, to: Buffer, place: Scalar, source: Buffer, offset: Scalar, count: int, wanted: Scalar | None
    ) -> None:
        super().copy_async(to, place, source, offset, count, wanted)
        self._watch(to, place, count, Access.COPY)

    def load_matrices(self, tile: Buffer, offsets: Sequence[Scalar], transposed: bool) -> list[Fragment]:
        fragments = super().load_matrices(tile, offsets, transposed)
        for each in offsets:
            self._watch(tile, each, PIECE_BYTES // tile.type.bytes, Access.LOAD)
        return fragments

    def store_matrices(self, tile: Buffer, offset: Scalar, words: Fragment, transposed: bool = False) -> None:
        """Each lane stores the line whose start it has, from the words that the lanes have posted."""
        mailbox, lane = self._post(words), self.thread_id % WARP
        matrix, line = lane // 8, lane % 8

        def element(n: int) -> Scalar:
            holder, half = (line // 2 + 4 * n, line % 2) if transposed else (line * 4 + n // 2, n % 2)
            return get(self, mailbox, (holder * WARP + matrix) * 2 + half, U16)

        with self.when(matrix < len(words)):
            address = self._address(tile, offset, PIECE_BYTES // tile.type.bytes)
            for n in range(8):
                put(self, address, self.constant(n), element(n))
            self._watch(tile, offset, PIECE_BYTES // tile.type.bytes, Access.STORE)
        self._suspend(-1)

    def warp_id(self) -> Scalar:
        self._suspend(-1)
        return self.thread_id // WARP

    def elect(self) -> Scalar:
        self._suspend(-1)
        return (self.thread_id % WARP).equals(0)

    def named_barrier(self, number: Scalar | int, threads: int, wait: bool = True) -> None:
        perform = partial(barriers.named_barrier, threads=threads, wait=wait)
        self.request(perform, self.thread_id.match(number), together=WARP, name="a named barrier")

    def set_registers(self, count: int) -> None:
        perform = partial(barriers.set_registers, count=count, at_entry=self._registers_at_entry(count))
        self.request(perform, together=WARP_GROUP, name="setmaxnreg")

    def init_mbarrier(self, mbarrier: Mbarrier, arrivals: int) -> None:
        perform = partial(barriers.init_mbarrier, array=mbarrier.array.name, arrivals=arrivals)
        self.request(perform, self._locate(mbarrier), mbarrier.index)

    def fence_mbarrier_init(self) -> None:
        """The simulator's mbarriers are seen everywhere at once."""

    def arrive(self, mbarrier: Mbarrier, expect_bytes: int = 0) -> None:
        self.request(partial(barriers.arrive, expect_bytes=expect_bytes), self._locate(mbarrier))

    def arrive_after_copies(self, mbarrier: Mbarrier) -> None:
        history, pieces = state_pointer(self.llvm, self._state, "history"), history_shape(self.launch)[1]
        with self._copies_in_flight() as destination:
            piece = (self._from_start(destination) // PIECE_BYTES).at_most(pieces - 1)
            put(self, history, piece + COPIED_BY * pieces, self.thread_id + 1)
        self.await_copies(-1)  # That includes the batch which is not yet committed.
        self.request(barriers.arrive_after_copies, self._locate(mbarrier))

    def await_phase(self, mbarrier: Mbarrier, parity: Scalar) -> None:
        self.request(barriers.await_phase, self._locate(mbarrier), parity & 1)

    def fence_async_proxy(self) -> None:
        if self.launch.shared_bytes:
            with self.when(
                Scalar(self, self.llvm.ptrtoint(self._all_registers, register_type(S64)), S64) > 0
            ):
                self.write_registers(FENCES, [self.read_register(FENCES, S32) + 1])

    def prefetch_map(self, map: TensorMap) -> None:
        self._map_number(map)

    def load_box(
        self,
        map: TensorMap,
        corner: Sequence[Scalar],
        to: Buffer,
        place: Scalar,
        mbarrier: Mbarrier,
        offsets: Sequence[Scalar] = (),
        multicast: bool = False,
    ) -> None:
        assert len(corner) == map.rank and len(offsets) == len(map.corners)
        perform = partial(copy_engine.load_box, map=map, to=to.name, multicast=multicast)
        self.request(perform, self._box_address(map, to, place), self._locate(mbarrier), *corner, *offsets)

    def store_box(self, map: TensorMap, corner: Sequence[Scalar], source: Buffer, place: Scalar) -> None:
        assert len(corner) == map.rank and not map.corners
        perform = partial(copy_engine.store_box, map=map, source=source.name)
        self.request(perform, self._box_address(map, source, place), *corner)

    def commit_stores(self) -> None:
        self.request(copy_engine.commit_stores)

    def await_stores(self, pending: int, read_only: bool = True) -> None:
        self.request(partial(copy_engine.await_stores, pending=pending))

    def accumulators(self, type: ElementType, columns: int) -> Accumulators:
        return _SimulatedAccumulators(self, type, columns)

    def wgmma_fence(self, *operands: RegisterOperand) -> list[RegisterOperand]:
        self.request(wgmma.fence, together=WARP_GROUP, name="a wgmma fence")
        return list(operands)

    def wgmma(
        self,
        sums: Accumulators,
        left: SharedOperand | RegisterOperand,
        right: SharedOperand,
        accumulate: Scalar | None = None,
    ) -> None:
        self._check_wgmma(sums, left, right)
        operands = [accumulate or self.constant(1)]
        for each in (right, left):
            if isinstance(each, SharedOperand):
                tile = self._from_start(each.tile.pointer)
                operands += [tile + (each.start.resize(S32) + each.ahead) * each.tile.type.bytes, tile]
            else:
                self.write_registers(WORDS, each.words)
        perform = partial(wgmma.multiply, accumulators=sums, left=left, right=right)
        self.request(perform, *operands, together=WARP_GROUP, name="a wgmma with these operands")

    def wgmma_commit(self) -> None:
        self.request(wgmma.commit, together=WARP_GROUP, name="a wgmma commit")

    def wgmma_wait(self, pending: int) -> None:
        self.request(partial(wgmma.wait, pending=pending), together=WARP_GROUP, name="a wgmma wait")

    def cluster_barrier(self) -> None:
        self.request(barriers.cluster_barrier, together=WARP, name="the cluster's barrier")

    def arrive_in_block(self, mbarrier: Mbarrier, rank: Scalar) -> None:
        self.request(barriers.arrive_in_block, self._locate(mbarrier), rank)

    @cached_property
    def _all_registers(self) -> ir.Value:
        """Null under the scheduler for kernels that make no request."""
        return state_pointer(self.prologue, self._state, "registers")

    @cached_property
    def _registers(self) -> ir.Value:
        """This thread's column of them."""
        return self.prologue.gep(self._all_registers, [self.thread_id.ir], source_etype=register_type(S32))

    def _from_start(self, pointer: ir.Value) -> Scalar:
        """An address in shared memory, as the GPU counts it."""
        here, start = (self.llvm.ptrtoint(x, register_type(S32)) for x in (pointer, self._shared_memory()))
        return Scalar(self, self.llvm.sub(here, start), S32)

    def _locate(self, mbarrier: Mbarrier) -> Scalar:
        return self._from_start(self._address(mbarrier.array, mbarrier.index, 1))

    def _box_address(self, map: TensorMap, buffer: Buffer, offset: Scalar) -> Scalar:
        self._map_number(map)
        return self._from_start(self._address(buffer, offset, map.box_bytes // buffer.type.bytes))

    def _watch(self, buffer: Buffer, offset: Scalar, count: int, access: Access) -> None:
        if buffer.is_shared:
            facts = (
                self.thread_id,
                offset.resize(S32),
                *map(self.constant, (count, buffer.type.bytes, access)),
            )
            self.llvm.call(self._watcher, [self._state, buffer.pointer, *(each.ir for each in facts)])
