"""What the ensemble remembers between the batches of one stream."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.data.rows import with_column
from flowsift.data.sessions.clients import Timeline
from flowsift.models.base import StreamState
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.context import Neighbourhood
from flowsift.models.sessions.hosts import host_numbers, host_scores


class SessionStream(StreamState):
    def __init__(self, neighbourhood: Neighbourhood | None) -> None:
        self._neighbourhood = neighbourhood

    def revise(self, rows: pa.Table, prediction: Prediction) -> Prediction:
        if not self._neighbourhood or "first_seen" not in rows.column_names:
            return prediction
        return self._neighbourhood.revised(Timeline.of(rows), prediction)


class HostVerdicts(SessionStream):
    """Sets `unknown` from `strangeness`. A file's rows wait until its last has come.

    The rows of a rotated capture's files come mixed, so all of those wait together.
    """

    reads_strangeness = True

    def __init__(self, neighbourhood: Neighbourhood | None, limit: float) -> None:
        super().__init__(neighbourhood)
        self._limit, self._waiting, self._files = limit, list[pa.Table](), set[str]()

    def revise(self, rows: pa.Table, prediction: Prediction) -> Prediction:
        return replace(super().revise(rows, prediction), strangeness=prediction.strangeness)

    def push(self, labelled: pa.Table) -> list[pa.Table]:
        if not len(labelled):
            return []
        files = set(factorize(labelled["file"])[0])
        final = self.close() if self._files.isdisjoint(files) else []
        self._waiting.append(labelled)
        self._files |= files
        return final

    def close(self) -> list[pa.Table]:
        if not self._waiting:
            return []
        table, self._waiting, self._files = pa.concat_tables(self._waiting), [], set()
        has_score = to_numpy(table["strangeness"].is_valid())
        strangeness, hosts = to_numpy(table["strangeness"].drop_null()), host_numbers(table)
        unknown = np.zeros(len(table), bool)
        unknown[has_score] = host_scores(strangeness, hosts[has_score]) > self._limit
        return [with_column(table, "unknown", to_arrow(unknown))]
