"""Spark's pmod(xxhash64(column), n), for all values of an array at once.

That is XXH64 with the seed 42, of a string's bytes, or of an integer's four or eight. All arithmetic wraps at 64 bits.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy
import pyarrow

from . import _values
from ._rows import DataError
from ._selection import Output

SEED = 42
P1, P2, P3, P4, P5 = map(
    numpy.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)
)
STRIPE = 32
# The bytes that Spark hashes of each type of integer. It reads an unsigned one as the next wider signed one.
WIDTHS = {"int8": 4, "uint8": 4, "int16": 4, "uint16": 4, "int32": 4, "uint32": 8, "int64": 8}
TYPES = {*WIDTHS, "string", "binary"}
# So many values and their temporaries stay in the processor's cache.
CHUNK = 1 << 14


class Buckets:
    """The encoder for hash={name: count}."""

    def __init__(self, count: int) -> None:
        self.count = operator.index(count)

    def check(self, name: str, output: Output) -> None:
        if not 0 < self.count < 2**63:
            raise ValueError(f"hash needs a number of buckets from 1 up for {name}, unlike {self.count}")
        if output.type not in TYPES:
            raise DataError(f"the column {name} is {output.type}, and only strings and integers can be hashed")
        if not output.node.forms and output.type != "string":
            raise DataError(
                f"the column {name} is a partition folder of integers, which Spark may hash as int or as long: "
                "read it through data.sql"
            )

    def encode(self, array: Any, kind: str) -> Any:
        found = hashes(array, kind)
        # numpy divides by one number far faster than it takes a remainder.
        return found - found // self.count * self.count


def hashes(array: Any, kind: str) -> Any:
    """A null leaves Spark's hash at its seed."""
    found = numpy.full(len(array), SEED, numpy.int64)
    if array.null_count < len(array):
        for start in range(0, len(array), CHUNK):
            found[start : start + CHUNK] = hash_values(array[start : start + CHUNK], kind).view(numpy.int64)
    if array.null_count:
        found[_values.null_mask(array)] = SEED
    return found


def hash_values(array: Any, kind: str) -> Any:
    if kind not in WIDTHS:
        return hash_bytes(array)
    width = WIDTHS[kind]
    values = _values.numbers(array).astype(f"i{width}").view(f"u{width}").astype(numpy.uint64)
    state = numpy.full(len(values), int(P5) + SEED + width, numpy.uint64)
    return avalanche(take_eight(state, values) if width == 8 else take_four(state, values))


def hash_bytes(array: Any) -> Any:
    if array.type not in (pyarrow.string(), pyarrow.binary()):
        array = array.cast(pyarrow.large_binary())
    _, offset_buffer, content = array.buffers()
    code = "i8" if array.type == pyarrow.large_binary() else "i4"
    offsets = numpy.frombuffer(offset_buffer, code)[array.offset : array.offset + len(array) + 1].astype(numpy.int64)
    lengths = numpy.diff(offsets)
    # The padding lets every value be read eight bytes at a time, from any byte on.
    padded = numpy.zeros(offsets[-1] - offsets[0] + 8, numpy.uint8)
    padded[:-8] = numpy.frombuffer(content or b"", numpy.uint8)[offsets[0] : offsets[-1]]
    words = numpy.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts = offsets[:-1] - offsets[0]

    state = numpy.full(len(lengths), int(P5) + SEED, numpy.uint64)
    long = numpy.flatnonzero(lengths >= STRIPE)
    if len(long):
        state[long] = hash_stripes(words, starts[long], lengths[long] // STRIPE)
    state += lengths.view(numpy.uint64)
    # What follows the last stripe is taken as up to three words, half a word and up to three bytes.
    left = lengths & (STRIPE - 1)
    tails = starts + lengths - left
    for word in range(int(left.max()) // 8):
        some = those(left >= 8 * (word + 1))
        state[some] = take_eight(state[some], words[tails[some] + 8 * word])
    last = words[tails + (left & 24)]
    some = those((left & 4) != 0)
    state[some] = take_four(state[some], last[some] & numpy.uint64(0xFFFFFFFF))
    last >>= (left & 4).view(numpy.uint64) << numpy.uint64(3)
    odd_bytes = left & 3
    for byte in range(int(odd_bytes.max())):
        some = those(odd_bytes > byte)
        state[some] = take_one(state[some], (last[some] >> numpy.uint64(8 * byte)) & numpy.uint64(0xFF))
    return avalanche(state)


def those(wanted: Any) -> Any:
    """An index for the values that are wanted. Ids mostly have one length, and then there is nothing to pick."""
    return slice(None) if wanted.all() else numpy.flatnonzero(wanted)


def hash_stripes(words: Any, starts: Any, stripes: Any) -> Any:
    first = (SEED + int(P1) + int(P2), SEED + int(P2), SEED, SEED - int(P1))
    lanes = numpy.array([[value % 2**64] for value in first], numpy.uint64).repeat(len(starts), 1)
    within = 8 * numpy.arange(4)[:, None]
    going = numpy.arange(len(starts))
    for stripe in range(int(stripes.max())):
        going = going[stripes[going] > stripe]
        lanes[:, going] = mix(lanes[:, going], words[starts[going] + STRIPE * stripe + within])
    state = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18)
    for lane in lanes:
        state = (state ^ mix(numpy.uint64(0), lane)) * P1 + P4
    return state


def rotate(values: Any, bits: int) -> Any:
    return (values << numpy.uint64(bits)) | (values >> numpy.uint64(64 - bits))


def mix(lanes: Any, words: Any) -> Any:
    return rotate(lanes + words * P2, 31) * P1


def take_eight(state: Any, words: Any) -> Any:
    return rotate(state ^ (rotate(words * P2, 31) * P1), 27) * P1 + P4


def take_four(state: Any, halves: Any) -> Any:
    return rotate(state ^ (halves * P1), 23) * P2 + P3


def take_one(state: Any, values: Any) -> Any:
    return rotate(state ^ (values * P5), 11) * P1


def avalanche(state: Any) -> Any:
    state = (state ^ (state >> numpy.uint64(33))) * P2
    state = (state ^ (state >> numpy.uint64(29))) * P3
    return state ^ (state >> numpy.uint64(32))
