"""What every mask shares: which masks are on, and blanking a span of bytes."""

import numpy as np

from flowsift.compute.kernels import kernel, wide

LEAKS, RANDOM, NAME = 1, 2, 4  # the `mask` settings, as bits
# The rules that came with model format 4. Earlier models learnt from the bytes that these blank.
FORMAT_4 = 8


@kernel
def blank(row: np.ndarray, at: int, stop: int, end: int) -> None:
    for place in range(at, min(stop, end)):
        row[np.uint64(place)] = 0


@kernel
def has_all(masks: int, wanted: int) -> bool:
    return masks & wanted == wanted


@kernel
def is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@kernel
def is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


@kernel
def line_end(row: np.ndarray, at: int, end: int) -> int:
    while at < end and row[at] != 13 and row[at] != 10:
        at += 1
    return at


@kernel
def find_separators(row: np.ndarray, end: int, flags: np.ndarray, places: np.ndarray) -> int:
    """List where lines end, and where `: = > . _ %` or a DNS label's length follow text.

    Returns their count. The masks on text start from these, and so skip most ciphertext.
    """
    for at in range(3, end):  # without branches, so that it is vectorised
        here = np.uint64(at)
        byte = row[here]
        before = row[here - np.uint64(1)] | row[here - np.uint64(2)] | row[here - np.uint64(3)]
        is_mark = (byte == 58) | (byte == 61) | (byte == 62) | (byte == 46) | (byte == 95)
        is_mark |= (byte == 37) | (np.uint8(byte - 2) < 11)
        flags[here] = (byte == 10) | (is_mark & (before < 128))
    count = np.uint64(0)
    for at in range(3, end):
        places[count] = at
        count += flags[np.uint64(at)]
    return wide(count)
