"""What a thread can do on Hopper (sm_90a): mbarriers, the copy engine, `wgmma`, and clusters of blocks.

`nvptx/hopper.py` implements it for the GPU, and `simulator/hopper.py` for the simulator.

An *mbarrier* is a word of shared memory that goes through phases. A phase ends when the expected number of
arrivals have come and every byte that they announced has been copied in. A *warp group* is four warps, the
first of which has a number divisible by four. The copy engine and `wgmma` work in the background, and see
shared memory through the *async proxy*, which needs a fence to see a thread's own stores.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xlab.cost.hardware import WARP_GROUP
from xlab.errors import InternalError
from xlab.gpu.builder import Scalar
from xlab.gpu.matrix_thread import Fragment, MatrixThread
from xlab.gpu.thread import Buffer
from xlab.hlo.types import BF16, F8E4M3FN, F8E5M2, F16, F32, S8, S32, U8, U64, ElementType
from xlab.record.tensor_maps import SWIZZLES, TensorMap

#: One `wgmma` multiplies this many rows, over this many bytes of K.
WGMMA_ROWS, WGMMA_K_BYTES = 64, 32
#: A multiprocessor has this many.
_REGISTERS = 1 << 16
#: The types within a family can be multiplied with each other. f32 is read as TF32, by truncation.
_FAMILIES = ((BF16,), (F16,), (F32,), (F8E4M3FN, F8E5M2), (S8, U8))


@dataclass(frozen=True)
class Mbarrier:
    """Element `index` of an array that `HopperThread.mbarriers` made."""

    array: Buffer
    index: Scalar


@dataclass(frozen=True)
class SharedOperand:
    """An operand of one `wgmma`: 32 bytes of K, in a tile of swizzled lines of `swizzle` bytes.

    It begins at element `start + ahead` of `tile`, counted as if nothing were swizzled, in the first of eight
    lines that start at a multiple of 8 × `swizzle` bytes. Lines follow one another with no gap.

    If it is `k_major`, there is a line for each row or column. If not (MN-major, 16-bit types only), there
    is one for each k, and each `swizzle` bytes of rows or columns lie in a panel that is
    `panel_bytes` after the last.
    """

    tile: Buffer
    start: Scalar
    k_major: bool = True
    panel_bytes: int = 0
    swizzle: int = 128
    ahead: int = 0

    def advanced(self, elements: int) -> "SharedOperand":
        """An operand further on, whose descriptor costs one addition."""
        return replace(self, ahead=self.ahead + elements)


@dataclass(frozen=True)
class RegisterOperand:
    """A left operand in registers. Each warp has 16 rows, as the left fragment of `mma.sync`."""

    type: ElementType
    words: Fragment


class Accumulators(ABC):
    """A thread's share of 64 × `columns` sums, in registers that `wgmma` updates in place.

    With w the warp's place in its group, g = lane / 4 and t = lane mod 4, value n is at
    row 16w + g + 8 (n / 2 mod 2) and column 8 (n / 4) + 2t + n mod 2.
    """

    def __init__(self, type: ElementType, columns: int) -> None:
        self.type, self.columns, self.count = type, columns, columns // 2

    @abstractmethod
    def get(self, numbers: Sequence[int]) -> list[Scalar]:
        """Only once every `wgmma` on them has been waited for."""

    @abstractmethod
    def set(self, values: Sequence[Scalar]) -> None:
        """Likewise, and before the fence of the next `wgmma`."""


def is_wgmma_width(type: ElementType, columns: int) -> bool:
    """Whether one `wgmma` can have so many columns, given the type of its operands or of its sums."""
    return 0 < columns <= 256 and columns % (16 if type.is_integer and columns > 32 else 8) == 0


class HopperThread(MatrixThread):
    # Warps and their roles

    @abstractmethod
    def warp_id(self) -> Scalar:
        """The warp's number in its block, in a form that ptxas knows its lanes to agree on."""

    @abstractmethod
    def elect(self) -> Scalar:
        """True in one lane of the warp, always the same one. Every lane must ask."""

    @abstractmethod
    def named_barrier(self, number: Scalar | int, threads: int, wait: bool = True) -> None:
        """Whole warps arrive at barrier 1 to 15, and `wait` until `threads` threads have, or carry on."""

    @abstractmethod
    def set_registers(self, count: int) -> None:
        """A warp group gives up or claims registers, to have `count` a thread: 24 to 256, a multiple of 8.

        It goes first in the branch of the group's role, and `launch.resident` must be given.
        """

    # mbarriers

    def mbarriers(self, name: str, count: int, byte_offset: int | None = None) -> Buffer:
        return self.shared(name, U64, count, byte_offset)

    @abstractmethod
    def init_mbarrier(self, mbarrier: Mbarrier, arrivals: int) -> None:
        """By one thread. Then come `fence_mbarrier_init`, and a barrier of the block or of the cluster."""

    @abstractmethod
    def fence_mbarrier_init(self) -> None: ...

    @abstractmethod
    def arrive(self, mbarrier: Mbarrier, expect_bytes: int = 0) -> None:
        """One arrival for each thread that runs this. It announces bytes that loads will bring."""

    @abstractmethod
    def arrive_after_copies(self, mbarrier: Mbarrier) -> None:
        """One arrival, made once all of this thread's `copy_async` so far have landed."""

    @abstractmethod
    def await_phase(self, mbarrier: Mbarrier, parity: Scalar) -> None:
        """Wait for the end of the phase whose number is `parity` modulo 2. At first, 1 has just ended."""

    # The copy engine

    @abstractmethod
    def fence_async_proxy(self) -> None:
        """Before a barrier or an arrival: let `wgmma` and `store_box` see what this thread has stored.

        Its loads end first too, so the copy engine cannot overwrite what they have yet to read.
        """

    @abstractmethod
    def prefetch_map(self, map: TensorMap) -> None: ...

    @abstractmethod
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
        """One thread starts to copy a box of one of `launch.tensor_maps` to element `place` of `to`.

        Coordinates are signed, the last is a multiple of 16 bytes, and what is outside the array comes as
        zeros. For an im2col map, `corner` is (image, *where the first window starts, channel), and `offsets`
        is the tap's place in the window, dilation included. A `multicast` box goes to the same place, and
        counts on the same mbarrier, in every block of the cluster.
        """

    @abstractmethod
    def store_box(self, map: TensorMap, corner: Sequence[Scalar], source: Buffer, place: Scalar) -> None:
        """One thread starts to copy a box out. No coordinate is negative; what is past the end is dropped."""

    @abstractmethod
    def commit_stores(self) -> None:
        """Make a batch of the stores that this thread has started since the last one."""

    @abstractmethod
    def await_stores(self, pending: int, read_only: bool = True) -> None:
        """Wait until all but the latest `pending` batches have read shared memory, or also been written.

        Shared memory must not be changed, nor the thread end, before that.
        """

    # The tensor cores

    @abstractmethod
    def accumulators(self, type: ElementType, columns: int) -> Accumulators:
        """f32 or s32 sums, undefined until they are set, or overwritten by a `wgmma`."""

    @abstractmethod
    def wgmma_fence(self, *operands: RegisterOperand) -> list[RegisterOperand]:
        """Before each batch of `wgmma`, which must use the register `operands` that this gives back."""

    @abstractmethod
    def wgmma(
        self,
        sums: Accumulators,
        left: SharedOperand | RegisterOperand,
        right: SharedOperand,
        accumulate: Scalar | None = None,
    ) -> None:
        """A warp group starts to add a product to `sums`, or to overwrite them where not `accumulate`.

        Its operands must stay as they are until it is waited for. So a loop waits for a `wgmma` on registers
        before it comes round to computing them again.
        """

    def pin(self, values: Sequence[Scalar]) -> list[Scalar]:
        """The same values, which LLVM can neither compute later than this nor use earlier."""
        return list(values)

    @abstractmethod
    def wgmma_commit(self) -> None:
        """Make a batch of the products started since the last one."""

    @abstractmethod
    def wgmma_wait(self, pending: int) -> None:
        """Wait until this warp's part of all but the latest `pending` batches is done."""

    @abstractmethod
    def store_matrices(self, tile: Buffer, offset: Scalar, words: Fragment, transposed: bool = False) -> None:
        """The reverse of `load_matrices`, for one, two or four matrices: a word of each."""

    # Clusters: `launch.cluster` blocks with consecutive numbers, which run at the same time

    def cluster_rank(self) -> Scalar:
        return self.block_id % self.launch.cluster

    @abstractmethod
    def cluster_barrier(self) -> None:
        """Wait for every thread of the cluster. It is also a barrier of the block.

        Of what other blocks did, it shows only their new mbarriers: their arrivals may still be on the way.
        """

    @abstractmethod
    def arrive_in_block(self, mbarrier: Mbarrier, rank: Scalar) -> None:
        """Arrive at this mbarrier in the block of that rank, which may be this block."""

    def _registers_at_entry(self, wanted: int) -> int:
        """What each thread starts with: an even share of the multiprocessor's registers."""
        launch = self.launch
        if not launch.resident or launch.threads % WARP_GROUP or wanted not in range(24, 257, 8):
            raise InternalError(f"a warp group of {launch} cannot be given {wanted} registers a thread")
        return min(_REGISTERS // (launch.resident * launch.threads), 255) // 8 * 8

    def _map_number(self, map: TensorMap) -> int:
        if problem := map.problem():
            raise InternalError(f"{map} is not a legal tensor map: {problem}")
        if map not in self.launch.tensor_maps:
            raise InternalError(f"the launch does not list {map}")
        return self.launch.tensor_maps.index(map)

    def _check_wgmma(
        self, sums: Accumulators, left: SharedOperand | RegisterOperand, right: SharedOperand
    ) -> ElementType:
        """Returns the left operand's type."""
        a, b = left.tile.type if isinstance(left, SharedOperand) else left.type, right.tile.type
        in_shared = [each for each in (left, right) if isinstance(each, SharedOperand)]
        if not any(a in each and b in each for each in _FAMILIES) or sums.type is not (
            F32 if a.is_float else S32
        ):
            raise InternalError(f"wgmma cannot add {a} × {b} to {sums.type}")
        if not is_wgmma_width(a, sums.columns):
            raise InternalError(f"wgmma on {a} cannot have {sums.columns} columns")
        if any(x.swizzle not in SWIZZLES or not (x.k_major or a.bytes == 2) for x in in_shared):
            raise InternalError(f"wgmma needs swizzled tiles, K-major unless {a} has 16 bits")
        return a
