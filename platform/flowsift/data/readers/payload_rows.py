"""Reads MNIST-style payload rows as sessions."""

import numpy as np
import pyarrow as pa

from flowsift.capture.hello import HELLO, read_opening
from flowsift.capture.segments import HEAD_BYTES, HEAD_PACKETS, PAYLOAD_BYTES, SIZED_PACKETS
from flowsift.compute.arrow import pick, repeated, to_arrow, to_texts
from flowsift.compute.kernels import kernel
from flowsift.data.rows import Rows
from flowsift.data.sessions.refine import NO_PAYLOAD
from flowsift.data.sources import IDX_CLASS_NAMES, IDX_IMAGES
from flowsift.errors import InputError
from flowsift.io.inputs import DECOMPRESSION_ERRORS, open_input
from flowsift.io.storage import Location


def read_payload_rows(images: Location) -> Rows:
    """Sessions with a `label`, from an image file and the label file beside it."""
    payload = _read_array(images, dimensions=3)
    payload = payload.reshape(len(payload), int(np.prod(payload.shape[1:])))
    if payload.shape[1] != PAYLOAD_BYTES:
        raise InputError(f"{images}: rows have {payload.shape[1]} bytes, not {PAYLOAD_BYTES}")
    stem = IDX_IMAGES.sub("-labels-idx1-ubyte", images.base_name)
    beside = [images.parent / name for name in (stem, f"{stem}.gz")]
    label_file = next((file for file in beside if file.exists()), None)
    if label_file is None:
        raise InputError(f"{images}: its labels, {stem}[.gz], are missing")
    labels, rows = _read_array(label_file, dimensions=1), len(payload)
    if len(labels) != rows:
        raise InputError(f"{label_file}: {len(labels)} labels for {rows} rows")
    table = payload_table(payload)
    described = {
        "file": repeated(images.name, rows),
        "row": to_arrow(np.arange(1, rows + 1)),
        **dict(zip(table.column_names, table.columns, strict=True)),
        "dropped": pick(["", NO_PAYLOAD], np.where(payload.any(axis=1), 0, 1)),
        "label": pick(_class_names(images.parent / IDX_CLASS_NAMES, labels), labels),
    }
    return Rows(pa.table(described))


def payload_table(payload: np.ndarray, length: np.ndarray | None = None) -> pa.Table:
    """Sessions of which only the payload is known. By default its trailing zeros are padding."""
    rows = len(payload)
    if length is None:
        length = np.where(
            payload.any(axis=1), PAYLOAD_BYTES - (payload[:, ::-1] != 0).argmax(axis=1), 0
        )
    names = repeated("", rows)
    if length.any():
        hellos = np.zeros(rows, HELLO)
        _read_names(payload.copy(), length, hellos)
        names = to_texts(hellos["name"], hellos["name_length"])
    return pa.table(
        {
            "src_ip": repeated("", rows),
            "dst_ip": repeated("", rows),
            "protocol": to_arrow(np.zeros(rows, np.int32)),
            "server_name": names,
            "payload": to_arrow(payload),
            "payload_length": to_arrow(length.astype(np.int32)),
            "heads": to_arrow(payload[:, : HEAD_PACKETS * HEAD_BYTES]),
            "sizes": to_arrow(np.zeros((rows, SIZED_PACKETS), np.int32)),
            "gaps": to_arrow(np.zeros((rows, SIZED_PACKETS), np.float32)),
        }
    )


def _read_array(file: Location, dimensions: int) -> np.ndarray:
    with open_input(file) as source:
        try:
            content = source.stream.read()
        except (EOFError, *DECOMPRESSION_ERRORS) as error:
            raise InputError(f"{file}: cannot be decompressed: {error}") from error
    start = 4 + 4 * dimensions
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) < start:
        raise InputError(f"{file}: not an idx{dimensions} file of bytes")
    shape = np.frombuffer(content, ">u4", dimensions, 4).tolist()
    if len(content) - start != np.prod(shape, dtype=object):
        raise InputError(f"{file}: its size does not match the shape {shape} in its header")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _class_names(file: Location, labels: np.ndarray) -> list[str]:
    needed = int(labels.max(initial=0)) + 1
    if not file.exists():
        return [str(number) for number in range(needed)]
    lines = file.read().decode("utf-8-sig", errors="replace").splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if len(names) < needed:
        raise InputError(f"{file}: it names {len(names)} classes, but labels go up to {needed - 1}")
    return names


@kernel
def _read_names(payload: np.ndarray, lengths: np.ndarray, hellos: np.ndarray) -> None:
    for row in range(len(payload)):
        read_opening(payload[row], 0, lengths[row], hellos[row])
