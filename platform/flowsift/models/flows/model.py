"""The ELM as a kind of model. Its inputs are features × rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from flowsift.compute.threads import in_parallel
from flowsift.config import Config
from flowsift.data.flows.dialects import DIALECTS
from flowsift.data.flows.features import TARGET_COLUMNS, feature_matrix, own_columns
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.labels.classes import find_benign
from flowsift.data.schemas import FlowSchema
from flowsift.data.splits import Split
from flowsift.io.checkpoints import prefixed, under
from flowsift.io.progress import bar
from flowsift.models.base import Arrays, Model
from flowsift.models.flows.explain import describe_values, shapley_values
from flowsift.models.flows.network import Elm
from flowsift.models.flows.novelty import FlowNovelty
from flowsift.models.prediction import Prediction
from flowsift.models.record import TrainingRecord
from flowsift.models.runtime import Runtime
from flowsift.report.blocks import Section

_WITHOUT_TARGETS = 0.3  # the share of training rows whose target is hidden


@dataclass
class FlowModel(Model[np.ndarray]):
    spreads_over = "tasks"
    step_loss = "fitness"

    schema: FlowSchema
    elm: Elm
    novelty: FlowNovelty
    doubts_unknown: bool = True  # models stored without this entry keep the confidence they had

    @classmethod
    def steps(cls, config: Config) -> int:
        return config.elm.swarm.iterations

    @classmethod
    def fit(cls, split: Split, config: Config, runtime: Runtime) -> tuple[Self, np.ndarray]:
        from flowsift.models.flows.fitting import choose_features, fit_elm

        rows, settings, given = split.train, config.elm, split.train.schema
        assert isinstance(given, FlowSchema)
        answers = rows.labels, split.is_validation
        with bar("Selecting features", 1) as advance:
            selection = runtime.cache.reuse(
                (settings.selection, settings.scaling, config.seed),
                lambda: choose_features(
                    settings,
                    given.columns,
                    feature_matrix(rows.table, given.columns),
                    *answers,
                    config.seed,
                ),
            )
            advance(f"{len(selection.kept)} of {len(given.columns)} kept")
        schema = FlowSchema(given.dialect, selection.kept)
        features = feature_matrix(rows.table, schema.columns)
        # The model must also judge rows that come alone, or without addresses.
        is_hidden = np.random.default_rng(config.seed).random(len(rows)) < _WITHOUT_TARGETS
        features[np.ix_(np.isin(schema.columns, list(TARGET_COLUMNS)), is_hidden)] = np.nan
        benign = find_benign(rows.classes, config.data.benign)
        fitted = fit_elm(settings, features, *answers, config.seed, runtime, benign)
        scaled = fitted.elm.scale(features)
        novelty = FlowNovelty.fit(scaled, *answers, config.unknown_rate, config.seed)
        selected: Any = asdict(selection) | {"left_out": rows.left_out}
        record = TrainingRecord(selection=selected, swarm=fitted.swarm)
        return cls(config, rows.classes, schema, record, fitted.elm, novelty), fitted.validation

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        dialect, columns = self.schema.dialect, self.schema.columns
        described: dict[str, Any] = {
            "meter": dialect.meter,
            "dialect": dialect.name,
            "columns": columns,
        }
        described["doubts_unknown"] = self.doubts_unknown
        return described, self.elm.arrays() | prefixed("novelty/", asdict(self.novelty))

    @classmethod
    def restore(cls, manifest: dict[str, Any], config: Config, arrays: Arrays) -> Self:
        described, own = manifest["model"], config.elm
        schema = FlowSchema(DIALECTS[described["dialect"]], described["columns"])
        layers = arrays["scaling"], arrays["hidden"], arrays["output"]
        elm = Elm(*layers, own.scaling == "log", own.activation == "sigmoid", own.wave)
        novelty = FlowNovelty(**under("novelty/", arrays))
        if own_columns(schema.columns) == schema.columns:  # so that nobody computes them
            config = config.updated({"data.target_features": "never"})
        parts = manifest["training"], elm, novelty, described.get("doubts_unknown", False)
        return cls(config, described["classes"], schema, *parts)

    def inputs(self, table: pa.Table) -> np.ndarray:
        return feature_matrix(table, self.schema.columns)

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, axis=1)

    def made_up(self, rows: int) -> np.ndarray:
        return np.zeros((len(self.schema.columns), rows), np.float32)

    def predict(self, inputs: np.ndarray) -> Prediction:
        def strangeness(labels: np.ndarray) -> np.ndarray:
            parts = in_parallel(
                lambda rows: self.novelty.strangeness(
                    self.elm.scale(inputs[:, rows]), labels[rows]
                ),
                len(labels),
                4096,
            )
            return np.concatenate(parts)

        no_experts = np.zeros(inputs.shape[1], np.int64)
        return Prediction.of(self.elm.probabilities(inputs), strangeness, no_experts)

    def stated_confidence(self, prediction: Prediction) -> np.ndarray:
        """Under a half for an unknown flow: an ELM only grows surer far from its training rows."""
        if not self.doubts_unknown or not prediction.strangeness.any():
            return prediction.confidence
        doubted = np.minimum(prediction.confidence * (1 - prediction.strangeness) / 2, 0.4999)
        return np.where(prediction.unknown, doubted.round(4), prediction.confidence)

    def explain(self, inputs: np.ndarray, prediction: Prediction) -> dict[str, list[str]]:
        values = shapley_values(self.elm, self.novelty, inputs, prediction.labels)
        return {"explanation": describe_values(self.schema.columns, inputs, values)}

    def report_sections(self, test: LabelledRows | None) -> list[Section]:
        from flowsift.models.flows import report

        swarm = report.convergence({self.config.elm.swarm.algorithm: self.training["swarm"]})
        sections = [report.features_section(self.training["selection"]), Section("Swarm", [swarm])]
        if test and self.benign:
            probabilities = self.elm.probabilities(self.inputs(test.table))
            benign = self.classes.index(self.benign)
            sections.insert(0, report.detection_section(probabilities, test.labels, benign))
        return sections
