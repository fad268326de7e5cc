"""Hopper's own instructions, as inline PTX."""

from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir

from xlab.cost.hardware import WARP
from xlab.gpu.builder import Cell, Scalar, register_type
from xlab.gpu.hopper_thread import (
    WGMMA_K_BYTES,
    WGMMA_ROWS,
    Accumulators,
    HopperThread,
    Mbarrier,
    RegisterOperand,
    SharedOperand,
)
from xlab.gpu.matrix_thread import Fragment
from xlab.gpu.nvptx.matrix import FACTOR_NAMES, GpuMatrixThread, register_list
from xlab.gpu.thread import Buffer
from xlab.hlo.types import S32, U16, U32, U64, ElementType
from xlab.record.tensor_maps import SWIZZLES, TensorMap

#: The top two bits of a `wgmma` descriptor, by the bytes of a swizzled line.
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
#: A descriptor has room for the bits of an address that count within one block's shared memory.
_BLOCK_ADDRESS_BITS = 0x3FFFF


class _GpuAccumulators(Accumulators):
    def __init__(self, thread: "GpuHopperThread", type: ElementType, columns: int) -> None:
        super().__init__(type, columns)
        undefined = Scalar(thread, ir.Constant(register_type(type), ir.Undefined), type)
        self._thread, self._cells = thread, [Cell(undefined) for _ in range(self.count)]

    def get(self, numbers: Sequence[int]) -> list[Scalar]:
        cells = [self._cells[n] for n in numbers]
        return _keep(cells, self._thread.pin([cell.get() for cell in cells]))

    def set(self, values: Sequence[Scalar]) -> None:
        _keep(self._cells, self._thread.pin(values))

    def update(self, text: str, operands: Sequence[Scalar]) -> None:
        """Run PTX that has the sums as its first operands, and leaves them in the same registers."""
        old = [cell.get() for cell in self._cells]
        _keep(self._cells, self._thread.instruction(text, [self.type] * self.count, operands, old))


def _keep(cells: Sequence[Cell], values: list[Scalar]) -> list[Scalar]:
    for cell, value in zip(cells, values, strict=True):
        cell.set(value)
    return values


class GpuHopperThread(GpuMatrixThread, HopperThread):
    def warp_id(self) -> Scalar:
        return self.shuffle(self.thread_id // WARP, "index", 0)

    def elect(self) -> Scalar:
        text = "{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 $0, 1, 0, p; }"
        return self.instruction(text, [U32])[0].compare("!=", 0)

    def named_barrier(self, number: Scalar | int, threads: int, wait: bool = True) -> None:
        name, operands = ("$0", [number]) if isinstance(number, Scalar) else (str(number), [])
        self.instruction(f"bar.{'sync' if wait else 'arrive'} {name}, {threads};", [], operands)

    def set_registers(self, count: int) -> None:
        at_entry = self._registers_at_entry(count)
        set.add(self.function.attributes, f'"nvvm.maxnreg"="{at_entry}"')
        self.instruction(f"setmaxnreg.{'inc' if count > at_entry else 'dec'}.sync.aligned.u32 {count};")

    def init_mbarrier(self, mbarrier: Mbarrier, arrivals: int) -> None:
        self.instruction(f"mbarrier.init.shared::cta.b64 [$0], {arrivals};", [], [self._locate(mbarrier)])

    def fence_mbarrier_init(self) -> None:
        self.instruction("fence.mbarrier_init.release.cluster;")
        self.fence_async_proxy()

    def arrive(self, mbarrier: Mbarrier, expect_bytes: int = 0) -> None:
        kind, count = (".expect_tx", f", {expect_bytes}") if expect_bytes else ("", "")
        self.instruction(
            f"mbarrier.arrive{kind}.shared::cta.b64 _, [$0]{count};", [], [self._locate(mbarrier)]
        )

    def arrive_after_copies(self, mbarrier: Mbarrier) -> None:
        self.instruction("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", [], [self._locate(mbarrier)])

    def await_phase(self, mbarrier: Mbarrier, parity: Scalar) -> None:
        attempt = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;"
        text = f"{{ .reg .pred p; again: {attempt} @!p bra again; }}"
        self.instruction(text, [], [self._locate(mbarrier), parity.resize(U32) & 1])

    def fence_async_proxy(self) -> None:
        self.instruction("fence.proxy.async.shared::cta;")

    def prefetch_map(self, map: TensorMap) -> None:
        self.instruction("prefetch.tensormap [$0];", [], [self._map_address(map)])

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
        operands = [self._box_address(to, place), self._locate(mbarrier), *self._box(map, corner, offsets)]
        name = f"cp.async.bulk.tensor.{map.rank}d.shared::cluster.global{'.im2col' * bool(offsets)}"
        name += f".mbarrier::complete_tx::bytes{'.multicast::cluster' * multicast}"
        text = f"{name} [$0], [$2, {register_list(3, map.rank)}], [$1]"
        if offsets:
            text += f", {register_list(3 + map.rank, len(offsets))}"
        if multicast:
            text += f", ${len(operands)}"
            operands.append(self.constant((1 << self.launch.cluster) - 1, U16))
        self.instruction(text + ";", [], operands)

    def store_box(self, map: TensorMap, corner: Sequence[Scalar], source: Buffer, place: Scalar) -> None:
        name = f"cp.async.bulk.tensor.{map.rank}d.global.shared::cta.bulk_group"
        operands = [self._box_address(source, place), *self._box(map, corner)]
        self.instruction(f"{name} [$1, {register_list(2, map.rank)}], [$0];", [], operands)

    def commit_stores(self) -> None:
        self.instruction("cp.async.bulk.commit_group;")

    def await_stores(self, pending: int, read_only: bool = True) -> None:
        self.instruction(f"cp.async.bulk.wait_group{'.read' * read_only} {pending};")

    def accumulators(self, type: ElementType, columns: int) -> Accumulators:
        return _GpuAccumulators(self, type, columns)

    def wgmma_fence(self, *operands: RegisterOperand) -> list[RegisterOperand]:
        pinned = [replace(each, words=self.pin(each.words)) for each in operands]
        self.instruction("wgmma.fence.sync.aligned;")
        return pinned

    def wgmma(
        self,
        sums: Accumulators,
        left: SharedOperand | RegisterOperand,
        right: SharedOperand,
        accumulate: Scalar | None = None,
    ) -> None:
        assert isinstance(sums, _GpuAccumulators)
        type, count = self._check_wgmma(sums, left, right), sums.count
        shape = f"m{WGMMA_ROWS}n{sums.columns}k{WGMMA_K_BYTES // type.bytes}"
        types = f"{sums.type}.{FACTOR_NAMES[type]}.{FACTOR_NAMES[right.tile.type]}"
        flag = accumulate.resize(U32) if accumulate else self.constant(1, U32)
        words = [self._describe(left)] if isinstance(left, SharedOperand) else left.words
        first = f"${count + 2}" if isinstance(left, SharedOperand) else register_list(count + 2, len(words))
        fields = [register_list(0, count), first, f"${count + 1}", "p"]
        fields += ["1", "1"] * type.is_float  # Either operand could be negated.
        if type.bytes == 2:
            fields += [
                str(int(not each.k_major)) for each in (left, right) if isinstance(each, SharedOperand)
            ]
        product = f"wgmma.mma_async.sync.aligned.{shape}.{types} {', '.join(fields)};"
        text = f"{{ .reg .pred p; setp.ne.b32 p, ${count}, 0;\n\t{product} }}"
        sums.update(text, [flag, self._describe(right), *words])

    def wgmma_commit(self) -> None:
        self.instruction("wgmma.commit_group.sync.aligned;")

    def wgmma_wait(self, pending: int) -> None:
        self.instruction(f"wgmma.wait_group.sync.aligned {pending};")

    def store_matrices(self, tile: Buffer, offset: Scalar, words: Fragment, transposed: bool = False) -> None:
        name = f"stmatrix.sync.aligned.m8n8.x{len(words)}{'.trans' * transposed}.shared.b16"
        operands = [self._shared_address(tile, offset), *words]
        self.instruction(f"{name} [$0], {register_list(1, len(words))};", [], operands)

    def cluster_barrier(self) -> None:
        """An arrival that is not relaxed would wait for this thread's stores to reach the whole card."""
        self.named_barrier(0, self.launch.threads)
        self.instruction("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;")

    def arrive_in_block(self, mbarrier: Mbarrier, rank: Scalar) -> None:
        find = "mapa.shared::cluster.u32 there, $0, $1;"
        text = f"{{ .reg .b32 there; {find} mbarrier.arrive.shared::cluster.b64 _, [there]; }}"
        self.instruction(text, [], [self._locate(mbarrier), rank.resize(U32)])

    def pin(self, values: Sequence[Scalar]) -> list[Scalar]:
        return self.instruction("", [each.type for each in values], [], values)

    def _locate(self, mbarrier: Mbarrier) -> Scalar:
        return self._shared_address(mbarrier.array, mbarrier.index)

    def _map_address(self, map: TensorMap) -> Scalar:
        parameter = self.function.args[len(self.arguments) + self._map_number(map)]
        return Scalar(self, self.llvm.ptrtoint(parameter, register_type(U64)), U64)

    def _box(self, map: TensorMap, corner: Sequence[Scalar], offsets: Sequence[Scalar] = ()) -> list[Scalar]:
        """The map, the coordinates and the offsets, which PTX lists from the last axis to the first."""
        assert len(corner) == map.rank and len(offsets) == len(map.corners)
        coordinates = [each.resize(S32) for each in reversed(corner)]
        return [self._map_address(map), *coordinates, *(each.resize(U16) for each in reversed(offsets))]

    def _box_address(self, buffer: Buffer, offset: Scalar) -> Scalar:
        """Swizzles go by the bits of the address, so shared memory must start where a pattern does."""
        self._shared_memory().align = 8 * max(SWIZZLES)
        return self._shared_address(buffer, offset)

    def _describe(self, operand: SharedOperand) -> Scalar:
        """A descriptor counts in 16 bytes: the start, then the strides of panels and of eight lines."""
        start = (self._box_address(operand.tile, operand.start) & _BLOCK_ADDRESS_BITS) >> 4
        panels = 1 if operand.k_major else operand.panel_bytes >> 4
        low = start + ((operand.ahead * operand.tile.type.bytes >> 4) + (panels << 16))
        high = low.match(8 * operand.swizzle >> 4 | _SWIZZLE_MODES[operand.swizzle] << 30)
        return self._assembly("mov.b64 $0, {$1, $2};", "=l,r,r", U64, low, high)
