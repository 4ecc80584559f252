"""What `mlflow.pyfunc.load_model` makes of a logged model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.data.readers.captures import read_capture
from flowsift.data.readers.files import read_frame
from flowsift.inference.classifier import Classifier
from flowsift.inference.incidents import in_context
from flowsift.io.inputs import Input
from flowsift.io.storage import Location
from flowsift.models.base import Model
from flowsift.models.store import load_model


@dataclass
class _Pyfunc:
    model: Model

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """`classify`'s rows, for a table of flows or for a column `capture` of captures' bytes."""
        config, dialect = self.model.config, self.model.schema.dialect
        if config.reads == "flows":
            table = pa.Table.from_pandas(rows, preserve_index=False)
            batches = in_context(self.model, lambda _: read_frame("input", table, config, dialect))
        else:
            batches = (
                batch
                for number, content in enumerate(rows["capture"])
                for source in [Input.of_bytes(f"capture {number}", content)]
                for batch in read_capture(source, config, dialect, PacketCounts())
            )
        tables = list(Classifier(self.model).classify(batches))
        return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame()


def _load_pyfunc(path: str) -> _Pyfunc:  # the name that MLflow looks for
    return _Pyfunc(load_model(Location.of(path)))
