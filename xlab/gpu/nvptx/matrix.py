"""The matrix instructions of NVIDIA GPUs, as inline PTX."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby

from llvmlite import ir

from xlab.cost.hardware import VECTOR_BYTES
from xlab.gpu.builder import Lanes, Scalar, register_type
from xlab.gpu.matrix_thread import Factors, Fragment, MatrixThread
from xlab.gpu.nvptx.thread import GpuThread
from xlab.gpu.thread import Buffer
from xlab.hlo.types import BF16, F8E4M3FN, F8E5M2, F16, F32, S4, S8, S32, U4, U8, U16, U32, U64, ElementType

#: What PTX calls the types that the tensor cores multiply.
FACTOR_NAMES = {BF16: "bf16", F16: "f16", F32: "tf32", F8E4M3FN: "e4m3", F8E5M2: "e5m2", S8: "s8", U8: "u8"}
_REGISTERS = {F32: "f", S32: "r", U16: "h", U32: "r", U64: "l"}
#: Puts 16 bits in both halves of a word.
_TWICE = 0x10001
#: The bits of three numbers as bf16.
_BF16_1, _BF16_128, _BF16_MINUS_128 = 0x3F80, 0x4300, 0xC300


class GpuMatrixThread(GpuThread, MatrixThread):
    def narrow_in_hardware(self, lanes: Lanes, to: ElementType) -> Lanes | None:
        """Quantised weights become bf16 in pairs: set in the last bits of 128, which is then taken away."""
        type = lanes[0].type
        if type not in (S4, U4, S8) or to is not BF16 or len(lanes) % 4 or self.capability < 80:
            return super().narrow_in_hardware(lanes, to)
        converted = []
        for first in range(0, len(lanes), 4):
            word = self._four_bytes(lanes[first : first + 4])
            for selector in (0x1100, 0x3322):  # Bytes 0 and 1, then 2 and 3, each filling half a word.
                pair = self._assembly(f"prmt.b32 $0, $1, 0, {selector};", "=r,r", U32, word)
                if type is S8:  # The sign bit is the lowest of a bf16's exponent, so it turns -128 into -256.
                    raised, offset = (
                        self._mask(pair, 0x7F, _BF16_128),
                        self._mask(pair, 0x80, _BF16_MINUS_128),
                    )
                else:
                    bias = 8 if type is S4 else 0
                    raised = self._mask(pair, 0x0F, _BF16_128 | bias)
                    offset = pair.match((_BF16_MINUS_128 | bias) * _TWICE)
                one = pair.match(_BF16_1 * _TWICE)
                both = self._assembly("fma.rn.bf16x2 $0, $1, $2, $3;", "=r,r,r,r", U32, raised, one, offset)
                converted += self._halves(both, to)
        return converted

    def copy_async(
        self, to: Buffer, place: Scalar, source: Buffer, offset: Scalar, count: int, wanted: Scalar | None
    ) -> None:
        size = count * source.type.bytes
        start = Scalar(self, self.llvm.ptrtoint(self._address(source, offset, count), ir.IntType(64)), U64)
        filled = [wanted.choose(self.constant(size), 0)] if wanted else []
        # Whole vectors can pass by the L1 cache, which a tile has no use for.
        caching = "cg" if size == VECTOR_BYTES else "ca"
        text = f"cp.async.{caching}.shared.global [$0], [$1], {size}{', $2' * len(filled)};"
        self.instruction(text, [], [self._shared_address(to, place), start, *filled])

    def commit_copies(self) -> None:
        self.instruction("cp.async.commit_group;")

    def await_copies(self, pending: int) -> None:
        self.instruction(f"cp.async.wait_group {pending};")

    def load_matrices(self, tile: Buffer, offsets: Sequence[Scalar], transposed: bool) -> list[Fragment]:
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {register_list(0, 4)}, [$4];"
        return [self.instruction(text, [U32] * 4, [self._shared_address(tile, each)]) for each in offsets]

    def round_to_tf32(self, word: Scalar) -> Scalar:
        return self._assembly("cvt.rna.tf32.f32 $0, $1;", "=r,f", U32, word.bitcast(F32))

    def multiply_fragments(
        self, type: Factors, left: Sequence[Fragment], right: Sequence[Fragment], sums: Sequence[Scalar]
    ) -> list[Scalar]:
        first, second = type if isinstance(type, tuple) else (type, type)
        types = f"{sums[0].type}.{FACTOR_NAMES[first]}.{FACTOR_NAMES[second]}.{sums[0].type}"
        operands = ", ".join(register_list(*each) for each in ((0, 4), (4, 4), (8, 2), (10, 4)))
        text = f"mma.sync.aligned.m16n8k{32 // first.bytes}.row.col.{types} {operands};"
        results: list[Scalar] = []
        for a in left:
            for b in right:
                old = sums[len(results) : len(results) + 4]
                results += self.instruction(text, [each.type for each in old], [*a, *b, *old])
        return results

    def _mask(self, pair: Scalar, keep: int, flip: int) -> Scalar:
        """Each half's `keep` bits, xored with `flip`. With two constants, ptxas would take two steps."""
        masks = pair.match(keep * _TWICE), pair.match(flip * _TWICE)
        # 0x6A is the truth table of a & b ^ c.
        return self._assembly("lop3.b32 $0, $1, $2, $3, 0x6A;", "=r,r,r,r", U32, pair, *masks)

    def _four_bytes(self, lanes: Lanes) -> Scalar:
        """If they were loaded together, LLVM sees that this is the word they came in."""
        parts = (
            Scalar(self, self.llvm.zext(x.ir, register_type(U32)), U32) << 8 * n for n, x in enumerate(lanes)
        )
        return reduce(Scalar.__or__, parts)

    def _shared_address(self, buffer: Buffer, offset: Scalar) -> Scalar:
        base = Scalar(self, self.prologue.ptrtoint(buffer.pointer, ir.IntType(32)), U32)
        return base + (offset * buffer.type.bytes).resize(U32)

    def instruction(
        self,
        text: str,
        results: Sequence[ElementType] = (),
        operands: Sequence[Scalar] = (),
        updated: Sequence[Scalar] = (),
    ) -> list[Scalar]:
        """PTX that stays in order with memory accesses. `updated` values share the results' registers."""
        constraints = [f"={_REGISTERS[each]}" for each in results] + [_REGISTERS[x.type] for x in operands]
        constraints += [*map(str, range(len(updated))), "~{memory}"]
        values = [each.ir for each in (*operands, *updated)]
        signature = ir.FunctionType(self._result_type(results), [each.type for each in values])
        call = self.llvm.asm(signature, text, ",".join(constraints), values, True)
        call.attributes.add("convergent")
        if len(results) == 1:
            return [Scalar(self, call, results[0])]
        return [Scalar(self, self.llvm.extract_value(call, n), type) for n, type in enumerate(results)]

    def _result_type(self, results: Sequence[ElementType]) -> ir.Type:
        """Several results are a struct. Without a name, each `extractvalue` would list all its fields."""
        if len(results) < 2:
            return register_type(results[0]) if results else ir.VoidType()
        name = "_".join(f"{type}x{len([*run])}" for type, run in groupby(results))
        struct = self.function.module.context.get_identified_type(name)
        if struct.is_opaque:
            struct.set_body(*map(register_type, results))
        return struct


def register_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + n}" for n in range(count)) + "}"
