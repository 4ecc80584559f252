"""What the rest of flowsift asks of a kind of model. Register one in `config.METHODS`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa

from flowsift.config import Config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.labels.classes import find_benign
from flowsift.data.schemas import Schema
from flowsift.data.splits import Split
from flowsift.models.prediction import Prediction
from flowsift.models.record import TrainingRecord
from flowsift.models.runtime import Runtime
from flowsift.report.blocks import Section

Inputs = TypeVar("Inputs")
Arrays = dict[str, np.ndarray]


class StreamState:
    """What a model remembers between the batches of one stream. By default, nothing."""

    reads_strangeness = False

    def revise(self, rows: pa.Table, prediction: Prediction) -> Prediction:
        """The prediction for these rows, in the light of earlier ones."""
        return prediction

    def push(self, labelled: pa.Table) -> list[pa.Table]:
        """The rows that are final, now that these have come."""
        return [labelled]

    def close(self) -> list[pa.Table]:
        return []


@dataclass
class Model(ABC, Generic[Inputs]):
    """Methods that need torch or matplotlib import them, so that predicting starts quickly."""

    spreads_over: ClassVar[Literal["workers", "tasks"] | None] = None  # see `Runtime`
    step_loss: ClassVar[str] = ""  # the metric of each step by which a search stops poor trials

    config: Config
    classes: list[str]
    schema: Schema
    training: TrainingRecord
    version: str = field(default="", kw_only=True)

    @classmethod
    def check_settings(cls, config: Config) -> None:
        """Refuse those that cannot work, before any data is read."""

    @classmethod
    def needs_gpu(cls, config: Config) -> bool:
        """Whether many trainings finish sooner by waiting for GPUs than with a CPU each."""
        return False

    @classmethod
    def steps(cls, config: Config) -> int:
        return 0

    @classmethod
    @abstractmethod
    def fit(cls, split: Split, config: Config, runtime: Runtime) -> tuple[Self, np.ndarray]:
        """A model, and the validation rows' probabilities from before it learned from them."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Its own entries in the manifest's `model`, and its weights."""

    @classmethod
    @abstractmethod
    def restore(cls, manifest: dict[str, Any], config: Config, arrays: Arrays) -> Self: ...

    @abstractmethod
    def inputs(self, table: pa.Table) -> Inputs: ...

    @abstractmethod
    def join(self, parts: Sequence[Inputs]) -> Inputs: ...

    @abstractmethod
    def made_up(self, rows: int) -> Inputs:
        """Inputs that run every part of the model."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Prediction:
        """Each row by itself, so that rows from different streams can share a batch."""

    def stated_confidence(self, prediction: Prediction) -> np.ndarray:
        """What users are told, which may be less than the calibrated one for an unknown row."""
        return prediction.confidence

    def new_stream(self) -> StreamState:
        return StreamState()

    def warm_up(self) -> None:
        """Run every part once, so that it is compiled, loaded and known to work."""
        self.predict(self.made_up(1))

    def explain(self, inputs: Inputs, prediction: Prediction) -> dict[str, list[str]]:
        """Columns of text, with an entry for each row."""
        return {}

    def report_sections(self, test: LabelledRows | None) -> list[Section]:
        """The test rows have the model's class numbers."""
        return []

    @property
    def experts(self) -> list[str]:
        """What `Prediction.expert` counts."""
        return []

    @property
    def benign(self) -> str | None:
        """If flows have such a class, the others are attacks."""
        place = find_benign(self.classes, self.config.data.benign)
        return self.classes[place] if self.schema.kind == "flows" and place is not None else None
