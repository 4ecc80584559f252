"""What every reader yields."""

from dataclasses import dataclass

import pyarrow as pa

from flowsift.config import RowKind
from flowsift.data.flows.dialects import Dialect


@dataclass
class Rows:
    """Sessions, or flows if they have a dialect. Those that cannot be used say why in `dropped`."""

    table: pa.Table
    dialect: Dialect | None = None
    one_way: pa.ChunkedArray | None = None  # of a capture's flows: one direction was not captured

    @property
    def kind(self) -> RowKind:
        return "flows" if self.dialect else "sessions"

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.table[rows], self.dialect, self.one_way and self.one_way[rows])

    @classmethod
    def concatenate(cls, parts: list["Rows"]) -> "Rows":
        """Parts of one file."""
        one_way = [chunk for part in parts if part.one_way for chunk in part.one_way.chunks]
        table = pa.concat_tables(part.table for part in parts)
        return cls(table, parts[0].dialect, pa.chunked_array(one_way) if one_way else None)


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)
