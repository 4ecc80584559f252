"""The ensemble as a kind of model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from flowsift.compute.threads import in_parallel, threads
from flowsift.config import Config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.schemas import SessionSchema
from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.io.checkpoints import prefixed, under
from flowsift.models.base import Arrays, Model, StreamState
from flowsift.models.prediction import Prediction
from flowsift.models.record import TrainingRecord
from flowsift.models.runtime import FitCache, Runtime
from flowsift.models.sessions.ensemble import Ensemble
from flowsift.models.sessions.explain import explain_choices, explain_labels
from flowsift.models.sessions.hosts import HostVerdicts, host_numbers
from flowsift.models.sessions.migrations import upgrade
from flowsift.models.sessions.novelty import SessionNovelty
from flowsift.report.blocks import Section

Part = TypeVar("Part")
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 256, 2048  # sessions; each chunk has a fixed cost


@dataclass
class SessionModel(Model[Sessions]):
    spreads_over = "workers"
    step_loss = "validation_loss"

    ensemble: Ensemble
    novelty: SessionNovelty

    @classmethod
    def check_settings(cls, config: Config) -> None:
        Ensemble(config.ensemble, 2)

    @classmethod
    def steps(cls, config: Config) -> int:
        return config.ensemble.epochs

    @classmethod
    def fit(cls, split: Split, config: Config, runtime: Runtime) -> tuple[Self, np.ndarray]:
        from flowsift.models.sessions.fitting import fit_ensemble

        rows, ensemble = split.train, Ensemble(config.ensemble, len(split.train.classes))
        cache = runtime.cache.get(config.mask, FitCache)
        sessions = cache.get(ensemble.reads_heads, lambda: ensemble.views(rows.table, config.mask))
        fitted = fit_ensemble(ensemble, sessions, split, config.seed, replace(runtime, cache=cache))
        readable, settings = ensemble.readable(sessions), (config.unknown_rate, config.seed)
        examples = readable, rows.labels, split.groups, host_numbers(rows.table)
        novelty = cache.get(
            (settings, np.count_nonzero(readable.length)),
            lambda: SessionNovelty.fit(*examples, *settings, names_hidden=config.mask.server_name),
        )
        record = TrainingRecord(epochs=fitted.epochs, shares=fitted.shares)
        return cls(config, rows.classes, rows.schema, record, ensemble, novelty), fitted.validation

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self.ensemble.arrays() | prefixed("novelty/", asdict(self.novelty))
        return {"experts": self.experts}, arrays

    @classmethod
    def restore(cls, manifest: dict[str, Any], config: Config, arrays: Arrays) -> Self:
        arrays, training = upgrade(manifest, arrays)
        classes, novelty = manifest["model"]["classes"], SessionNovelty(**under("novelty/", arrays))
        ensemble = Ensemble(config.ensemble, len(classes)).restore(arrays)
        return cls(config, classes, SessionSchema(), training, ensemble, novelty)

    def inputs(self, table: pa.Table) -> Sessions:
        mask = self.config.mask
        return self.join(
            _in_chunks(lambda rows: self.ensemble.views(table[rows], mask), len(table))
        )

    def join(self, parts: Sequence[Sessions]) -> Sessions:
        return parts[0] if len(parts) == 1 else Sessions.concatenate(parts)

    def made_up(self, rows: int) -> Sessions:
        return Sessions.made_up(rows)

    def predict(self, inputs: Sessions, chosen: np.ndarray | None = None) -> Prediction:
        """`chosen` gives each row's expert, if the selector has run elsewhere."""

        def predict_some(rows: slice) -> Prediction:
            sessions = inputs[rows]
            routes = self.ensemble.choose(sessions) if chosen is None else chosen[rows]
            strangeness = partial(
                self.novelty.strangeness,
                self.ensemble.readable(sessions),
                names_hidden=self.config.mask.server_name,
                exact=self._is_by_host,
            )
            return Prediction.of(self.ensemble.answer(sessions, routes), strangeness, routes)

        if self.ensemble.has_networks:  # torch has threads of its own
            return predict_some(slice(None))
        return Prediction.concatenate(_in_chunks(predict_some, len(inputs)))

    def new_stream(self) -> StreamState:
        return (
            HostVerdicts(float(self.novelty.host_limit[0])) if self._is_by_host else StreamState()
        )

    def warm_up(self) -> None:
        super().warm_up()
        self.predict(self.made_up(len(self.experts)), np.arange(len(self.experts)))

    def explain(self, inputs: Sessions, prediction: Prediction) -> dict[str, list[str]]:
        return {
            "explanation": explain_labels(self.ensemble, inputs, prediction.labels),
            "why_expert": explain_choices(self.ensemble, inputs, prediction.expert),
        }

    def report_sections(self, test: LabelledRows | None) -> list[Section]:
        from flowsift.models.sessions import report

        history = report.shares_chart(self.training, "Each expert's share of the training rows")
        coverage = report.coverage(self.ensemble, self.config.mask, test) if test else []
        return [Section("Experts", [history, *coverage])]

    @property
    def experts(self) -> list[str]:
        return [route.name for route in self.ensemble.routes]

    @property
    def _is_by_host(self) -> bool:
        return self.config.ensemble.unknown_by == "host"


def _in_chunks(work: Callable[[slice], Part], rows: int) -> Sequence[Part]:
    chunks = threads() * (rows // (threads() * _MOST_AT_ONCE) + 1)  # as many for each thread
    return in_parallel(work, rows, max(-(-rows // chunks), _FEWEST_AT_ONCE))
