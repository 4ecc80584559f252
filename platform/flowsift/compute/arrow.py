"""Moves columns between NumPy and Arrow.

These work on buffers: `pyarrow.array` and `to_numpy` import pandas, which would add a third to
the time of a short command.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A column of numbers or booleans; with more than one axis, of fixed-size lists."""
    flat = np.ascontiguousarray(values).reshape(-1)
    content = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    kind = pa.from_numpy_dtype(flat.dtype)
    column = pa.Array.from_buffers(kind, len(flat), [validity, pa.py_buffer(content)])
    if values.ndim == 1:
        return column
    return pa.FixedSizeListArray.from_arrays(column, int(np.prod(values.shape[1:])))


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The inverse of `to_arrow`, for a column without nulls. The result may be read-only."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_list(column.type):
        return to_numpy(column.flatten()).reshape(len(column), column.type.list_size)
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8())).view(bool)
    return np.from_dlpack(column)


def to_texts(padded: np.ndarray, lengths: np.ndarray, kind: pa.DataType | None = None) -> pa.Array:
    """Strings from the first `lengths` bytes of each row."""
    width = int(lengths.max(initial=0))
    content = padded[:, :width][np.arange(width) < lengths[:, None]]
    return _from_bytes(content, lengths, kind or pa.string())


def texts(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    return _from_bytes(b"".join(encoded), [len(value) for value in encoded], pa.string())


def pick(values: Sequence[str], indices: np.ndarray) -> pa.Array:
    """The column `values[indices]`."""
    return texts(values).take(to_arrow(indices))


def repeated(value: str, count: int) -> pa.Array:
    return pick([value], np.zeros(count, np.int32))


def factorize(column: pa.Array | pa.ChunkedArray) -> tuple[list, np.ndarray]:
    """A column's distinct values in order of appearance, and each row's index among them."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def _from_bytes(
    content: bytes | np.ndarray, lengths: Sequence[int] | np.ndarray, kind: pa.DataType
) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(kind, len(lengths), buffers)
