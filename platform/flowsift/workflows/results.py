"""Rows that a workflow yields as it reads, and where they can go."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.output import write_rows
from flowsift.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Stream:
    tables: Iterator[pa.Table]
    columns: Sequence[str]  # for when there are no rows
    summary: Callable[[], dict[str, Any]]  # once the tables are used up

    def write(self, output: PathLike | None) -> dict[str, Any]:
        return {"rows": write_rows(self.tables, output, self.columns)} | self.summary()

    def to_frame(self, output: PathLike | None) -> "pd.DataFrame":
        """All the rows, with the summary in `attrs`. They are also written to `output`, if given."""
        tables: Iterable[pa.Table] = self.tables
        if output is not None:
            tables, written = itertools.tee(tables)
            write_rows(written, output, self.columns)
        tables = list(tables) or [pa.schema(dict.fromkeys(self.columns, pa.string())).empty_table()]
        frame = pa.concat_tables(tables, promote_options="default").to_pandas()
        frame.attrs = {"rows": len(frame)} | self.summary()
        return frame
