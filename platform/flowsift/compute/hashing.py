"""Hashes of rows, to find repeats and to fingerprint data."""

from collections.abc import Iterable

import numpy as np

from flowsift.compute.kernels import kernel, mix


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One 64-bit hash for each row of these arrays, whose rows are whole 32-bit words."""
    hashes = None
    for column in columns:
        if hashes is None:
            hashes = np.ones(len(column), np.int64)
        if len(column):
            whole = np.require(column, requirements=["C", "W"])
            _fold(whole.reshape(len(column), -1).view(np.uint32), hashes)
    assert hashes is not None
    return hashes


@kernel
def _fold(words: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(words)):
        for word in words[row]:
            hashes[row] = mix(hashes[row], word)
