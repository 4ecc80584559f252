"""Both methods as scikit-learn classifiers. They train in this process, without Ray or MLflow."""

from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from flowsift.capture.segments import PAYLOAD_BYTES
from flowsift.capture.sessions import VIEW_COLUMNS
from flowsift.compute.arrow import to_arrow
from flowsift.config import ConfigSource, Overrides, as_mapping, load_config
from flowsift.config_scope import check_scope
from flowsift.data.flows.dialects import DIALECTS
from flowsift.data.groups import Grouping, hold_out
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.readers.payload_rows import payload_table
from flowsift.data.schemas import FlowSchema, SessionSchema
from flowsift.data.splits import Split
from flowsift.models.kinds import fit_model

_SESSION_COLUMNS = ("src_ip", "dst_ip", "protocol", "server_name", *VIEW_COLUMNS)


class _Classifier(ClassifierMixin, BaseEstimator):
    """`config` and `settings` are as for `flowsift.train`. `model_` is the trained model."""

    def __init__(
        self, config: ConfigSource = None, settings: Overrides = (), random_state: Any = 0
    ) -> None:
        self.config, self.settings, self.random_state = config, settings, random_state

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        data, y = self._dataset(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(data.table, y)
        check_classification_targets(y)
        self.classes_, data.labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("there is only one class, and training needs two or more")
        data.classes = [str(name) for name in self.classes_]
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        config = load_config(self.config, self.settings, seed)
        config = config.for_rows(data.schema.kind, type(self).__name__)
        check_scope(as_mapping(self.settings), config, "fit")
        groups = np.unique(data.contents, return_inverse=True)[1]
        grouping, everyone = Grouping(groups, ""), np.ones(len(y), bool)
        held = hold_out(data.labels, grouping, everyone, config.split.validation, seed)
        if not held.any():
            raise ValueError(f"{len(y)} samples are too few distinct rows to train and validate on")
        self.model_ = fit_model(Split(data, held, groups, None, "at random"), config)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        inputs = self.model_.inputs(self._dataset(X, reset=False).table)
        probabilities = self.model_.predict(inputs).probabilities.astype(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def _dataset(self, X: Any, *, reset: bool) -> LabelledRows:
        raise NotImplementedError


class PsoElmClassifier(_Classifier):
    """The swarm-tuned ELM, on every column of a numeric table. NaN and infinities are allowed."""

    def _dataset(self, X: Any, *, reset: bool) -> LabelledRows:
        matrix = validate_data(self, X, reset=reset, dtype=np.float32, ensure_all_finite=False)
        names = [str(name) for name in getattr(self, "feature_names_in_", range(matrix.shape[1]))]
        table = pa.table(list(map(to_arrow, matrix.T)), names)
        return LabelledRows(table, FlowSchema(DIALECTS["other"], names))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class EnsembleClassifier(_Classifier):
    """The ensemble, on the sessions that `flowsift.read` gives or on rows of up to 784 bytes.

    Columns of other numbers are first cut into 256 equal steps.
    """

    def _dataset(self, X: Any, *, reset: bool) -> LabelledRows:
        if isinstance(X, pd.DataFrame) and "payload" in X:
            return LabelledRows(_session_table(X), SessionSchema())
        matrix = validate_data(self, X, reset=reset, dtype=np.float64)
        if matrix.shape[1] > PAYLOAD_BYTES:
            raise ValueError(
                f"rows have {matrix.shape[1]} features, and the limit is {PAYLOAD_BYTES}"
            )
        if reset:
            are_bytes = np.array_equal(matrix, matrix.round().clip(0, 255))
            seen = matrix.min(axis=0), np.maximum(np.ptp(matrix, axis=0), 1e-12)
            self.range_ = (0, 255) if are_bytes else seen
        payload = np.zeros((len(matrix), PAYLOAD_BYTES), np.uint8)
        payload[:, : matrix.shape[1]] = (
            ((matrix - self.range_[0]) * 255 / self.range_[1]).round().clip(0, 255)
        )
        lengths = (
            None if matrix.shape[1] == PAYLOAD_BYTES else np.full(len(matrix), matrix.shape[1])
        )
        return LabelledRows(payload_table(payload, lengths), SessionSchema())


def _session_table(frame: pd.DataFrame) -> pa.Table:
    if missing := [name for name in _SESSION_COLUMNS if name not in frame]:
        raise ValueError(
            f"the sessions lack the columns {', '.join(missing)}; get them from flowsift.read"
        )
    model = payload_table(np.zeros((0, PAYLOAD_BYTES), np.uint8)).select(_SESSION_COLUMNS)
    macs = [pa.field("macs", pa.list_(pa.uint8(), 12))] * ("macs" in frame)
    return pa.Table.from_pandas(frame, pa.schema([*model.schema, *macs]), preserve_index=False)
