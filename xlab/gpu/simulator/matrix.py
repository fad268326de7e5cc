"""The matrix instructions for the simulator, with the hardware's fragment layouts and its laziness.

A copy poisons its destination when it starts and lands only when it is awaited, so a pipeline that reads a
tile too early, or refills one too soon, gives NaN. The lanes of a warp show each other their fragments
through two mailboxes of the warp's own, in turn.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from llvmlite import ir

from xlab.cost.hardware import MAX_BLOCK_THREADS, WARP
from xlab.errors import InternalError
from xlab.gpu.builder import UNSIGNED, Builder, Cell, Scalar, register_type
from xlab.gpu.conversions import decode
from xlab.gpu.matrix_thread import Factors, Fragment, MatrixThread
from xlab.gpu.simulator.jit import call_resident
from xlab.gpu.simulator.thread import POISON, SimulatedThread, State, get, put
from xlab.gpu.thread import Buffer
from xlab.hlo.types import F32, PRED, S32, S64, U16, U32, ElementType

#: The copies that one thread can have in flight.
MAX_COPIES = 512
_WORDS_PER_LANE = MAX_BLOCK_THREADS // WARP
_POINTER, _I8, _I32 = ir.PointerType(), ir.IntType(8), ir.IntType(32)
#: A copy in flight is four s64: where to, where from or 0 for zeros, how many bytes, and its batch.
_RECORD = 4
#: The record before the first holds three counts: copies started, copies landed, and batches committed.
_STARTED, _LANDED, _BATCHES = range(3)


class SimulatedMatrixThread(SimulatedThread, MatrixThread):
    def copy_async(
        self, to: Buffer, place: Scalar, source: Buffer, offset: Scalar, count: int, wanted: Scalar | None
    ) -> None:
        start = self._address(source, wanted.choose(offset, 0) if wanted else offset, count)
        there, here = (
            Scalar(self, self.llvm.ptrtoint(each, register_type(S64)), S64)
            for each in (self._address(to, place, count), start)
        )
        size = self.constant(count * to.type.bytes, S64)
        here = wanted.choose(here, 0) if wanted else here
        self._helper("start_copy", _start_copy, self._copies, there.ir, here.ir, size.ir)

    def commit_copies(self) -> None:
        batch = self.constant(_BATCHES)
        put(self, self._copies, batch, get(self, self._copies, batch, S64) + 1)

    def await_copies(self, pending: int) -> None:
        self._helper("land_copies", _land_copies, self._copies, self.constant(pending, S64).ir)

    def load_matrices(self, tile: Buffer, offsets: Sequence[Scalar], transposed: bool) -> list[Fragment]:
        for each in offsets:
            self._address(tile, each, 16 // tile.type.bytes)
        mailbox = self._post([each * tile.type.bytes for each in offsets])
        name, emit = f"matrix_word_{transposed}", partial(_matrix_word, transposed)

        def word(number: int, matrix: int) -> Scalar:
            last = tile.count * tile.type.bytes - 16
            numbers = (x.ir for x in (self.thread_id, *map(self.constant, (last, number, matrix))))
            return Scalar(self, call_resident(self, name, _I32, emit, mailbox, tile.pointer, *numbers), U32)

        return [[word(number, matrix) for matrix in range(4)] for number in range(len(offsets))]

    def round_to_tf32(self, word: Scalar) -> Scalar:
        """Like the hardware's other approximations, TF32 is not imitated."""
        return word

    def multiply_fragments(
        self, type: Factors, left: Sequence[Fragment], right: Sequence[Fragment], sums: Sequence[Scalar]
    ) -> list[Scalar]:
        mailbox = self._post([word for each in (*left, *right) for word in each])
        array = self._spill(sums)
        numbers = (self.thread_id % WARP, self.constant(len(left)), self.constant(len(right)))
        types = type if isinstance(type, tuple) else (type, type)
        emit = partial(_mma, types, sums[0].type)
        self._helper(
            f"mma_{types[0]}_{types[1]}_{sums[0].type}", emit, mailbox, array, *(x.ir for x in numbers)
        )
        return [get(self, array, self.constant(n), each.type) for n, each in enumerate(sums)]

    @contextmanager
    def _copies_in_flight(self) -> Iterator[ir.Value]:
        """A loop over their destinations."""
        landed, started = (get(self, self._copies, self.constant(n), S64) for n in (_LANDED, _STARTED))
        with self.loop(landed, started) as number:
            yield self.llvm.inttoptr(
                get(self, self._copies, (number % MAX_COPIES + 1) * _RECORD, S64).ir, _POINTER
            )

    @cached_property
    def _copies(self) -> ir.Value:
        """The record of counts, then a ring of copies."""
        memory = self._array(S64, _RECORD * (1 + MAX_COPIES))
        self.prologue.store(ir.Constant(ir.ArrayType(register_type(S64), _RECORD), None), memory)
        return memory

    def _array(self, type: ElementType, count: int) -> ir.Value:
        memory = self.prologue.alloca(ir.ArrayType(register_type(type), count))
        memory.type = _POINTER
        return memory

    def _spill(self, sums: Sequence[Scalar]) -> ir.Value:
        array = self._array(sums[0].type, len(sums))
        for n, each in enumerate(sums):
            put(self, array, self.constant(n), each)
        return array

    def _post(self, words: Sequence[Scalar]) -> ir.Value:
        """Wait until every lane has left its words in a mailbox, and return that."""
        if len(words) > _WORDS_PER_LANE:
            raise InternalError(f"a lane can show {_WORDS_PER_LANE} words at once, not {len(words)}")
        turn = self._turn.get()
        self._turn.set(turn ^ MAX_BLOCK_THREADS)
        start = self.thread_id // WARP * (2 * MAX_BLOCK_THREADS) + turn
        mailbox = self.llvm.gep(self._state, [(start * 4 + State.fragments.offset).ir], source_etype=_I8)
        mine = self.llvm.gep(mailbox, [(self.thread_id % WARP * _WORDS_PER_LANE).ir], source_etype=_I32)
        for n, each in enumerate(words):
            put(self, mine, self.constant(n), each)
        self._suspend(-1)
        return mailbox

    def _helper(self, name: str, emit: Callable[..., None], *arguments: ir.Value) -> None:
        """Call a resident function. `emit` is given its builder and its arguments, integers as scalars."""

        def write(b: Builder) -> None:
            types = {register_type(each): each for each in (S32, S64)}
            given = (
                Scalar(b, x, types[x.type]) if isinstance(x.type, ir.IntType) else x for x in b.function.args
            )
            emit(b, *given)
            b.llvm.ret_void()

        call_resident(self, name, ir.VoidType(), write, *arguments)


def _fill(b: Builder, address: Scalar, byte: int, size: Scalar) -> None:
    start, volatile = b.llvm.inttoptr(address.ir, _POINTER), b.constant(0, PRED).ir
    b.call_raw("llvm.memset.p0.i64", ir.VoidType(), start, _I8(byte), size.ir, volatile)


def _start_copy(b: Builder, copies: ir.Value, to: Scalar, source: Scalar, size: Scalar) -> None:
    started, batch = (get(b, copies, b.constant(n), S64) for n in (_STARTED, _BATCHES))
    for n, each in enumerate((to, source, size, batch)):
        put(b, copies, (started % MAX_COPIES + 1) * _RECORD + n, each)
    put(b, copies, b.constant(_STARTED), started + 1)
    _fill(b, to, POISON, size)


def _land_copies(b: Builder, copies: ir.Value, pending: Scalar) -> None:
    started, landed, batches = (get(b, copies, b.constant(n), S64) for n in (_STARTED, _LANDED, _BATCHES))
    with b.loop(landed, started) as number:
        to, source, size, batch = (
            get(b, copies, (number % MAX_COPIES + 1) * _RECORD + n, S64) for n in range(_RECORD)
        )
        with b.when(batch < batches - pending):
            put(b, copies, b.constant(_LANDED), number + 1)
            _fill(b, to, 0, size)
            with b.when(source.compare("!=", 0)):
                ends = (b.llvm.inttoptr(each.ir, _POINTER) for each in (to, source))
                b.call_raw("llvm.memcpy.p0.p0.i64", ir.VoidType(), *ends, size.ir, b.constant(0, PRED).ir)


def _matrix_word(transposed: bool, b: Builder) -> None:
    """(mailbox, tile, thread, last start of a line, which offset, matrix) -> the lane's word"""
    mailbox, tile, *integers = b.function.args
    thread, last, number, matrix = (Scalar(b, each, S32) for each in integers)
    g, t = thread % WARP // 4, thread % 4

    def half(line: Scalar, element: Scalar) -> Scalar:
        start = get(b, mailbox, (line + matrix * 8) * _WORDS_PER_LANE + number, U32)
        return get(b, tile, start.at_most(last).bitcast(S32) // 2 + element, U16).resize(U32)

    low, high = (half(t * 2 + n, g) if transposed else half(g, t * 2 + n) for n in (0, 1))
    b.llvm.ret((low | high << 16).ir)


def _factor(bits: Scalar, type: ElementType, total: ElementType) -> Scalar:
    if type is F32:
        return bits.bitcast(F32)
    value = bits.resize(UNSIGNED[type.bits]).bitcast(type)
    return decode(value) if type.is_narrow_float else value.resize(total)


def _mma(
    types: Sequence[ElementType], total: ElementType, b: Builder, mailbox: ir.Value, sums: ir.Value,
    lane: Scalar, lefts: Scalar, rights: Scalar,
) -> None:  # fmt: skip
    """Each of a lane's sums, from the words of its row and its column, which four lanes each have posted."""
    zero = b.constant(0)
    with b.loop(zero, lefts * rights * 4) as n:
        left, right, lower = n // 4 // rights, n // 4 % rights, n // 2 % 2
        row, column = lane // 4, lane % 4 * 2 + n % 2
        running = Cell(get(b, sums, n, total))
        with b.loop(zero, 8) as word:
            holder, late = word % 4, word // 4
            x = get(b, mailbox, (row * 4 + holder) * _WORDS_PER_LANE + left * 4 + late * 2 + lower, U32)
            y = get(b, mailbox, (column * 4 + holder) * _WORDS_PER_LANE + lefts * 4 + right * 2 + late, U32)
            for shift in range(0, 32, types[0].bits):
                running.set(
                    running.get()
                    + _factor(x >> shift, types[0], total) * _factor(y >> shift, types[1], total)
                )
        put(b, sums, n, running.get())
