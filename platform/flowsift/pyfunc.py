"""What `mlflow.pyfunc.load_model` makes of a logged model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from flowsift.capture.packets import Tally
from flowsift.data.reading import read_capture
from flowsift.data.tables import read_arrow
from flowsift.model import Model
from flowsift.model_folder import load_model
from flowsift.storage import Input, Location


@dataclass
class _Pyfunc:
    model: Model

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """`classify`'s rows, for a table of flows or for a column `capture` of captures' bytes."""
        model = self.model
        if model.dialect:
            parts = list(
                read_arrow(
                    "input",
                    pa.Table.from_pandas(rows, preserve_index=False),
                    model.config.data,
                    model.dialect,
                )
            )
        else:
            sources = (
                Input.of_bytes(f"capture {number}", content)
                for number, content in enumerate(rows["capture"])
            )
            parts = [
                part
                for source in sources
                for part in read_capture(source, model.config, None, Tally())
            ]
        tables = list(model.settled(map(model.classify, parts)))
        return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame()


def _load_pyfunc(path: str) -> _Pyfunc:  # the name that MLflow looks for
    return _Pyfunc(load_model(Location.of(path)))
