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
from flowsift.models.sessions.context import Context, Neighbourhood
from flowsift.models.sessions.ensemble import Ensemble
from flowsift.models.sessions.explain import explain_choices, explain_labels
from flowsift.models.sessions.migrations import upgrade
from flowsift.models.sessions.novelty import SessionNovelty
from flowsift.models.sessions.sketches import SketchNovelty
from flowsift.models.sessions.streams import HostVerdicts, SessionStream
from flowsift.report.blocks import Section

Part = TypeVar("Part")
_ENOUGH_HELD_OUT = 30_000  # rows, to learn the context and the unknown flag from
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 256, 2048  # sessions; each chunk has a fixed cost


@dataclass
class SessionModel(Model[Sessions]):
    spreads_over = "workers"
    step_loss = "validation_loss"

    ensemble: Ensemble
    novelty: SessionNovelty | SketchNovelty
    context: Context | None

    @classmethod
    def check_settings(cls, config: Config) -> None:
        Ensemble(config.ensemble, 2)

    @classmethod
    def needs_gpu(cls, config: Config) -> bool:
        return Ensemble(config.ensemble, 2).has_networks

    @classmethod
    def steps(cls, config: Config) -> int:
        return config.ensemble.epochs

    @classmethod
    def fit(cls, split: Split, config: Config, runtime: Runtime) -> tuple[Self, np.ndarray]:
        from flowsift.models.sessions.fitting import fit_ensemble

        rows, ensemble = split.train, Ensemble(config.ensemble, len(split.train.classes))
        cache = runtime.cache.reuse(config.mask, FitCache)
        sessions = cache.reuse(
            ensemble.reads_heads, lambda: ensemble.views(rows.table, config.mask)
        )
        fitted = fit_ensemble(ensemble, sessions, split, config.seed, replace(runtime, cache=cache))
        is_scored = np.flatnonzero(~np.isnan(fitted.probabilities[:, 0]))
        kept = _some_groups(is_scored, split.groups[fitted.held_out[is_scored]], config.seed)
        scored = fitted.held_out[kept], fitted.probabilities[kept]
        novelty, held = SessionNovelty.fit(
            ensemble.readable(sessions), split, *scored, config.unknown_rate
        )
        context = Context.fit(held, config.unknown_rate, config.seed)
        record = TrainingRecord(epochs=fitted.epochs, shares=fitted.shares)
        model = cls(config, rows.classes, rows.schema, record, ensemble, novelty, context)
        return model, fitted.probabilities[split.is_validation[fitted.held_out]]

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self.ensemble.arrays() | prefixed("novelty/", asdict(self.novelty))
        arrays |= prefixed("context/", asdict(self.context)) if self.context else {}
        return {"experts": self.experts}, arrays

    @classmethod
    def restore(cls, manifest: dict[str, Any], config: Config, arrays: Arrays) -> Self:
        arrays, training = upgrade(manifest, arrays)
        classes, own = manifest["model"]["classes"], under("context/", arrays)
        ensemble = Ensemble(config.ensemble, len(classes)).restore(arrays)
        kind = SessionNovelty if "novelty/seen" in arrays else SketchNovelty
        novelty, context = kind(**under("novelty/", arrays)), Context(**own) if own else None
        return cls(config, classes, SessionSchema(), training, ensemble, novelty, context)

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
            probabilities, routes = self.ensemble.answer(
                sessions, chosen if chosen is None else chosen[rows]
            )
            readable = self.ensemble.readable(sessions)
            strangeness = partial(self.novelty.strangeness, readable, config=self.config)
            return Prediction.of(probabilities, strangeness, routes)

        if self.ensemble.has_networks:  # torch has threads of its own
            return predict_some(slice(None))
        return Prediction.concatenate(_in_chunks(predict_some, len(inputs)))

    def new_stream(self) -> StreamState:
        neighbourhood = self.new_neighbourhood()
        if self.config.ensemble.unknown_by == "host":
            return HostVerdicts(neighbourhood, float(self.novelty.host_limit[0]))
        return SessionStream(neighbourhood)

    def new_neighbourhood(self) -> Neighbourhood | None:
        return (
            Neighbourhood(self.context) if self.context and self.config.ensemble.context else None
        )

    def warm_up(self) -> None:
        super().warm_up()
        self.predict(self.made_up(len(self.experts)), np.arange(len(self.experts)))

    def explain(self, inputs: Sessions, prediction: Prediction) -> dict[str, list[str]]:
        return {
            "explanation": explain_labels(self.ensemble, inputs, prediction, self.classes),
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


def _some_groups(rows: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """About `_ENOUGH_HELD_OUT` of the rows, with each group whole or at its start."""
    index = np.unique(groups, return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(len(rows))[index]
    return np.sort(rows[np.argsort(order, kind="stable")[:_ENOUGH_HELD_OUT]])


def _in_chunks(work: Callable[[slice], Part], rows: int) -> Sequence[Part]:
    chunks = threads() * (rows // (threads() * _MOST_AT_ONCE) + 1)  # as many for each thread
    return in_parallel(work, rows, max(-(-rows // chunks), _FEWEST_AT_ONCE))
