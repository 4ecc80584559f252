"""The numba decorator, and the byte helpers that compiled loops share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit

Record = Any  # one element of a structured array, by reference
wide: Any = np.int64  # in a kernel, arithmetic on bytes is unsigned until they are widened
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function that allocates nothing.

    Without numba's runtime, passing an array costs no atomic reference count, which would
    otherwise be most of the time spent on a packet.
    """
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False, **options)(function)


def fused_kernel(function: Function) -> Function:
    """A kernel that may fuse a multiplication with an addition."""
    return kernel(function, fastmath={"contract"})


def constant(text: bytes) -> np.ndarray:
    """Bytes in a form that kernels can index."""
    return np.frombuffer(text, np.uint8)


@kernel
def be16(data: np.ndarray, at: int) -> Any:
    return np.int64(data[at]) << 8 | np.int64(data[at + 1])


@kernel
def be32(data: np.ndarray, at: int) -> Any:
    return be16(data, at) << 16 | be16(data, at + 2)


@kernel
def be64(data: np.ndarray, at: int) -> Any:
    return be32(data, at) << 32 | be32(data, at + 4)


@kernel
def le16(data: np.ndarray, at: int) -> Any:
    return np.int64(data[at + 1]) << 8 | np.int64(data[at])


@kernel
def le32(data: np.ndarray, at: int) -> Any:
    return le16(data, at + 2) << 16 | le16(data, at)


@kernel
def copy(target: np.ndarray, to: int, source: np.ndarray, at: int, count: int) -> None:
    # Unsigned indices cannot wrap around, so the loop is vectorised.
    for step in range(count):
        target[np.uint64(to + step)] = source[np.uint64(at + step)]


@kernel
def lower(byte: Any) -> Any:
    return np.int64(byte) | 32 if 65 <= byte <= 90 else np.int64(byte)


@kernel
def matches(data: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    """Whether the lower-case `word` stands at `at`, in any letter case."""
    if at + len(word) > end:
        return False
    step = 0
    while step < len(word) and lower(data[at + step]) == word[step]:
        step += 1
    return step == len(word)


@kernel
def mix(state: Any, value: Any) -> Any:
    """Fold `value` into a 64-bit hash."""
    mixed = (np.uint64(state) ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed ^ (mixed >> np.uint64(29)))


@fused_kernel
def dense(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    """A layer of a network, for one row. The last row of `weights` is the bias."""
    for unit in range(len(outputs)):
        outputs[unit] = weights[len(inputs), unit]
    for place in range(len(inputs)):
        value, own = inputs[place], weights[place]
        for unit in range(len(outputs) if value else 0):
            outputs[unit] += value * own[unit]
