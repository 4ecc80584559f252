"""The two kinds of row, and all that depends on the kind but not on the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from flowsift.capture.sessions import VIEW_COLUMNS
from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.compute.hashing import hash_rows
from flowsift.config import DataConfig, MaskConfig, RowKind
from flowsift.data.flows.cells import whole_number
from flowsift.data.flows.dialects import IDENTIFIERS, Dialect
from flowsift.data.flows.features import check_columns, feature_matrix, own_columns
from flowsift.data.rows import Rows
from flowsift.data.sessions.views import Sessions
from flowsift.errors import InputError

NUMERIC_IDENTIFIERS = ("Src Port", "Dst Port", "Protocol")
_LARGE = 1e30  # trees refuse infinities


class Schema(ABC):
    kind: ClassVar[RowKind]
    volume_columns: ClassVar[tuple[str, str]]  # the payload bytes of each direction
    dialect: Dialect | None = None  # how a reader should take a table that leaves it a choice
    columns: Sequence[str] = ()  # that a table must have

    @abstractmethod
    def check(self, rows: Rows, config: DataConfig, owner: str) -> None:
        """Refuse rows of another kind or meaning."""

    @abstractmethod
    def identity(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        """The columns that tell a user which row is which."""

    @abstractmethod
    def content_hashes(self, table: pa.Table) -> np.ndarray:
        """A hash of all that a model could see of each row."""

    @abstractmethod
    def drift_features(self, table: pa.Table) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def peer_features(self, table: pa.Table, mask: MaskConfig) -> np.ndarray:
        """Rows × features, for a model that knows nothing of traffic."""


class SessionSchema(Schema):
    kind = "sessions"
    volume_columns = "fwd_bytes", "bwd_bytes"

    def check(self, rows: Rows, config: DataConfig, owner: str) -> None:
        if rows.kind != self.kind:
            raise InputError(
                f"{rows.table['file'][0]}: this is a flow table, but {owner} needs the sessions of"
                " captures. For flows, train with --method elm."
            )

    def identity(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        hidden = {
            *VIEW_COLUMNS,
            "macs",
            "recording",
            "reported",
            "dropped",
            "label",
            "row_id",
            "from_capture",
        }
        return {name: table[name] for name in table.column_names if name not in hidden}

    def content_hashes(self, table: pa.Table) -> np.ndarray:
        return hash_rows(to_numpy(table[name]) for name in VIEW_COLUMNS)

    def drift_features(self, table: pa.Table) -> dict[str, np.ndarray]:
        sizes = to_numpy(table["sizes"])
        return {
            "payload bytes": to_numpy(table["payload_length"]),
            "payload packets": np.count_nonzero(sizes, axis=1),
            "size of the first packet": sizes[:, 0],
            "size of the second packet": sizes[:, 1],
            "bytes sent": sizes.clip(min=0).sum(axis=1),
            "bytes received": -sizes.clip(max=0).sum(axis=1),
            "first payload byte": to_numpy(table["payload"])[:, 0],
        }

    def peer_features(self, table: pa.Table, mask: MaskConfig) -> np.ndarray:
        # The leaks that our models may not see are hidden from peers too.
        views = Sessions.from_table(table, mask.model_copy(update={"random": False}), heads=False)
        return np.concatenate([views.payload, views.sizes], axis=1, dtype=np.float32)


class FlowSchema(Schema):
    kind = "flows"
    volume_columns = "Total Length of Fwd Packet", "Total Length of Bwd Packet"
    dialect: Dialect
    columns: list[str]

    def __init__(self, dialect: Dialect, columns: list[str]) -> None:
        self.dialect, self.columns = dialect, columns

    def check(self, rows: Rows, config: DataConfig, owner: str) -> None:
        file = str(rows.table["file"][0])
        if rows.dialect is None:
            raise InputError(f"{file}: these are sessions, but {owner} needs flows")
        present = {field.name for field in rows.table.schema if field.type != pa.null()}
        check_columns(file, rows.dialect, present, self.dialect, self.columns, config, owner)

    def identity(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        present = set(table.column_names)
        return {
            name: _whole_numbers(table[name]) if name in NUMERIC_IDENTIFIERS else table[name]
            for name in ("file", "row", *IDENTIFIERS, "uid", "flow_id")
            if name in present
        }

    def content_hashes(self, table: pa.Table) -> np.ndarray:
        matrix = feature_matrix(table, own_columns(self.columns))
        return hash_rows(np.nan_to_num(matrix) + np.float32(0))

    def drift_features(self, table: pa.Table) -> dict[str, np.ndarray]:
        matrix = np.nan_to_num(feature_matrix(table, self.columns))
        return dict(zip(self.columns, matrix, strict=True))

    def peer_features(self, table: pa.Table, mask: MaskConfig) -> np.ndarray:
        return np.ascontiguousarray(feature_matrix(table, self.columns).clip(-_LARGE, _LARGE).T)


def _whole_numbers(column: pa.ChunkedArray) -> pa.Array:
    try:
        return column.cast(pa.int32())
    except pa.ArrowInvalid:
        written, index = factorize(column)
        numbers = np.array(
            [-1 if (number := whole_number(text)) is None else number for text in written], np.int32
        )[index]
        return to_arrow(numbers, numbers >= 0)
