"""What the loops that Numba compiles are made with: its decorators, and access to raw memory.

Every loop runs on one thread, because a team of threads stalls whenever another process has a core.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rollstore.randomness import LAST_SHIFT, ROUNDS, STRIDE

LINE_BYTES = 64  # A cache line.
# How far ahead to prefetch. The processor sees for itself what a longer piece needs next.
AHEAD_BYTES = 8192
MOST_AHEAD_PIECES = 32  # Bounds that distance for tiny pieces.
_POINTER, _INT = ir.IntType(8).as_pointer(), ir.IntType(32)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function at its first call, and keep the result on disk if there is a folder."""
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.njit(nogil=True, error_model="numpy")(function)


def helper(function: Callable[..., Any]) -> Any:
    """Mark a function that only compiled ones call. It may not create arrays.

    Numba would otherwise count references to each array at each call, which costs more than the
    work of a small function.
    """
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for a cache line. This never faults, wherever it points."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_l2, as_data = _INT(0), _INT(2), _INT(1)
        builder.call(
            hint, [builder.inttoptr(arguments[0], _POINTER), for_reading, into_l2, as_data]
        )
        return context.get_dummy_value()

    return numba.void(numba.int64), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (builder.inttoptr(address, _POINTER) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64, numba.int64), emit


@intrinsic
def set_bytes(typing: Any, target: Any, value: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, value, size = arguments
        cgutils.memset(builder, builder.inttoptr(target, _POINTER), size, value)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.uint8, numba.int64), emit


@intrinsic
def integers(typing: Any, address: Any) -> Any:
    """The int64 array at an address, which can be indexed but has no bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())

    return numba.types.CPointer(numba.int64)(numba.int64), emit


@helper
def pieces_ahead(size: int) -> int:
    """How many pieces of this size lie between the one that is copied and the one to prefetch."""
    return min(max(AHEAD_BYTES // max(size, 1), 1), MOST_AHEAD_PIECES)


@helper
def copy_ahead(target: int, source: int, size: int, later: int) -> None:
    """Copy `size` bytes, and prefetch as many from the address `later` unless they are many.

    Copying small pieces from random places is bound by the latency of memory, which this hides. One
    prefetch goes with each cache line, because a burst of them would wait for the first ones.
    """
    if size > AHEAD_BYTES:
        copy(target, source, size)
        return
    prefetch(later)
    # A copy of a constant size is an instruction or two, where any other is a call.
    if size == 1:
        copy(target, source, 1)
    elif size == 4:
        copy(target, source, 4)
    elif size == 8:
        copy(target, source, 8)
    elif size < 16:
        copy(target, source, size)
    else:
        done = 0
        while done + LINE_BYTES <= size:
            copy(target + done, source + done, LINE_BYTES)
            done += LINE_BYTES
            prefetch(later + min(done, size - 1))
        while done < size:
            at = min(done, size - 16)  # The last may overlap the one before.
            copy(target + at, source + at, 16)
            done += 16
        prefetch(later + size - 1)


@helper
def random_bits(key: Any, counter: int) -> Any:
    """`randomness.bits` for one counter."""
    mixed = numba.uint64(counter) * STRIDE + key
    for shift, factor in ROUNDS:
        mixed = (mixed ^ (mixed >> shift)) * factor
    return mixed ^ (mixed >> LAST_SHIFT)


@helper
def random_below(random: Any, limit: int) -> Any:
    """`randomness.below` for one number."""
    return numba.int64(random % numba.uint64(limit))


@helper
def random_unit(random: Any) -> Any:
    """`randomness.unit` for one number."""
    return numba.int64(random >> numba.uint64(11)) * 2.0**-53
