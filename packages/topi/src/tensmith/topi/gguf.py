"""Decoding the block-quantised tensors of GGUF files.

A block is a fixed number of bytes that holds small codes and the scales that they share. A format
is a function from a block and a position in it to that element's float32 value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from tensmith import ir, te
from tensmith.ir import FLOAT32, INT32, Dim, Expr
from tensmith.te import Tensor
from tensmith.topi.casting import E8M0
from tensmith.topi.creation import choose

_UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


class _Block(NamedTuple):
    blocks: Tensor
    number: Expr

    def byte(self, at: Dim) -> Expr:
        return self.blocks[self.number, at].astype(INT32)

    def signed(self, at: Dim) -> Expr:
        return self.blocks[self.number, at].astype("int8").astype(FLOAT32)

    def float(self, at: int, name: str = "float16") -> Expr:
        dtype = ir.as_dtype(name)
        parts = [self.byte(at + n) << 8 * n for n in range(dtype.bytes)]
        bits = functools.reduce(Expr.__or__, parts).astype(f"uint{dtype.bits}")
        return ir.bitcast(bits, dtype).astype(FLOAT32)

    def code(self, at: Dim, i: Expr, bits: int, run: int = 1) -> Expr:
        """Code `i` of an array that starts at byte `at`.

        The lowest bits of `run` bytes hold the first `run` codes, their next bits the next codes,
        and so on until those bytes are used up.
        """
        planes = 8 // bits
        shift = (i // run % planes * bits).astype(INT32)
        return self.byte(at + i // (run * planes) * run + i % run) >> shift & (1 << bits) - 1


def _times(scale: Expr, code: Expr) -> Expr:
    return scale * code.astype(FLOAT32)


def _five_bits(b: _Block, at: int, i: Expr) -> Expr:
    return b.code(at + 4, i, 4, 16) | b.code(at, i, 1) << 4


def _level(code: Expr) -> Expr:
    return choose(code, [ir.const(level, FLOAT32) for level in _UNEVEN_LEVELS])


def _four_bit_float(code: Expr) -> Expr:
    """Twice its value. Adding 0 makes both zeros positive."""
    return ir.bitcast(code.astype(ir.UINT8), "float4_e2m1fn").astype(FLOAT32) * 2 + 0


def _q2_k(b: _Block, i: Expr) -> Expr:
    pair = b.byte(i // 16)
    scale, least = _times(b.float(80), pair & 15), _times(b.float(82), pair >> 4)
    return _times(scale, b.code(16, i, 2, 32)) - least


def _q3_k(b: _Block, i: Expr) -> Expr:
    scale = b.code(96, i // 16, 4, 8) | b.code(104, i // 16, 2, 4) << 4
    code = b.code(32, i, 2, 32) | b.code(0, i, 1, 32) << 2
    return _times(_times(b.float(108), scale - 32), code - 4)


def _with_six_bit_scales(b: _Block, i: Expr, code: Expr) -> Expr:
    """Each 32 codes have a scale and an offset. The last four pairs are split over spare bits."""
    column = i // 32 % 4

    def factor(row: int) -> Expr:
        own = b.byte(4 + 4 * row + column)
        return ir.select(i < 128, own & 63, b.byte(12 + column) >> 4 * row & 15 | own >> 6 << 4)

    return _times(_times(b.float(0), factor(0)), code) - _times(b.float(2), factor(1))


def _q5_k(b: _Block, i: Expr) -> Expr:
    return _with_six_bit_scales(b, i, b.code(48, i, 4, 32) | b.code(16, i, 1, 32) << 4)


def _q6_k(b: _Block, i: Expr) -> Expr:
    code = b.code(0, i, 4, 64) | b.code(128, i, 2, 32) << 4
    return _times(b.float(208) * b.signed(192 + i // 16), code - 32)


def _iq4_xs(b: _Block, i: Expr) -> Expr:
    scale = b.code(4, i // 32, 4) | b.code(2, i // 32, 2) << 4
    return _times(b.float(0), scale - 32) * _level(b.code(8, i, 4, 16))


def _tq1_0(b: _Block, i: Expr) -> Expr:
    """A byte is a fraction of 256 whose digits in base 3 are codes."""

    def digit(at: int, run: int) -> Expr:
        j = i - 5 * at
        place = choose((j // run).astype(INT32), [ir.const(3**n, INT32) for n in range(5)])
        return (b.byte(at + j % run) * place & 255) * 3 >> 8

    code = choose(i, [digit(0, 32), digit(32, 16), digit(48, 4)], [0, 160, 240])
    return _times(b.float(52), code - 1)


def _mxfp4(b: _Block, i: Expr) -> Expr:
    """The scale is half of a float8_e8m0fnu, whose last code is a number here and not NaN."""
    exponent = b.blocks[b.number, 0]
    scale = ir.select(exponent < 255, ir.bitcast(exponent, E8M0).astype(FLOAT32) * 0.5, 2.0**127)
    return scale * _four_bit_float(b.code(1, i, 4, 16))


def _nvfp4(b: _Block, i: Expr) -> Expr:
    """The scale is half the size of a float8_e4m3fn, whose two NaNs are numbers here."""
    byte = b.blocks[b.number, i // 16]
    size = ir.bitcast(byte & 127, "float8_e4m3fn").astype(FLOAT32)
    size = ir.select(ir.equal(byte, 127), 0, ir.select(ir.equal(byte, 255), 480, size))
    return size * 0.5 * _four_bit_float(b.code(4, i, 4, 8))


class Format(NamedTuple):
    elements: int
    bytes: int
    element: Callable[[_Block, Expr], Expr]


FORMATS = {
    "q1_0": Format(128, 18, lambda b, i: _times(b.float(0), b.code(2, i, 1) * 2 - 1)),
    "q2_0": Format(64, 18, lambda b, i: _times(b.float(0), b.code(2, i, 2) - 1)),
    "q4_0": Format(32, 18, lambda b, i: _times(b.float(0), b.code(2, i, 4, 16) - 8)),
    "q4_1": Format(32, 20, lambda b, i: _times(b.float(0), b.code(4, i, 4, 16)) + b.float(2)),
    "q5_0": Format(32, 22, lambda b, i: _times(b.float(0), _five_bits(b, 2, i) - 16)),
    "q5_1": Format(32, 24, lambda b, i: _times(b.float(0), _five_bits(b, 4, i)) + b.float(2)),
    "q8_0": Format(32, 34, lambda b, i: b.float(0) * b.signed(2 + i)),
    "q8_1": Format(32, 36, lambda b, i: b.float(0) * b.signed(4 + i)),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b, i: _with_six_bit_scales(b, i, b.code(16, i, 4, 32))),
    "q5_k": Format(256, 176, _q5_k),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b, i: b.float(0, "float32") * b.signed(4 + i)),
    "iq4_nl": Format(32, 18, lambda b, i: b.float(0) * _level(b.code(2, i, 4, 16))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b, i: _times(b.float(64), b.code(0, i, 2, 32) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}


def decode(blocks: Tensor, *, format: str) -> Tensor:
    """From the bytes `[count, bytes per block]`, the float32 `[count, elements per block]`."""
    elements, size, element = FORMATS[format]
    fits = blocks.dtype is ir.UINT8 and blocks.shape[1:] == (size,)
    ir.require(fits, f"{blocks.type} is not a list of {format} blocks, of {size} bytes each")
    shape = (blocks.shape[0], elements)
    return te.compute(shape, lambda n, i: element(_Block(blocks, n), i), format)
