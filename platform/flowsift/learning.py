"""From a partition's rows to a model, by either method. The caller says where loops run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from flowsift.checkpoint import Checkpoint, Hooks
from flowsift.config import Config
from flowsift.data import labels
from flowsift.data.features import feature_matrix
from flowsift.data.partition import Partition
from flowsift.data.views import Sessions
from flowsift.elm.fitness import Objective, Scorer
from flowsift.elm.fitting import choose_features, fit_elm
from flowsift.elm.novelty import FlowNovelty
from flowsift.elm.search import Score, converged_at
from flowsift.ensemble.fitting import fit_ensemble, run_here
from flowsift.ensemble.hosts import host_numbers
from flowsift.ensemble.novelty import SessionNovelty
from flowsift.ensemble.routing import Ensemble
from flowsift.ensemble.stacking import Memo
from flowsift.ensemble.training import Problem
from flowsift.evaluation.drift import profile
from flowsift.evaluation.metrics import validation_scores
from flowsift.model import FlowModel, Model, SessionModel
from flowsift.progress import bar


@dataclass
class Runtime:
    """By default everything runs in this process, on the CPU."""

    hooks: Hooks = field(default_factory=Hooks)
    run_loop: Callable[[Problem, Hooks], Checkpoint] = run_here
    scorer: Callable[[Objective], Score] = Scorer
    memo: Memo = field(default_factory=dict)  # must not outlive the partition


def learn(parts: Partition, config: Config, runtime: Runtime | None = None) -> Model:
    """A model whose `facts` hold its history and validation scores. Test rows are not touched."""
    runtime, data = runtime or Runtime(), parts.learn
    config = config.updated({"method": "elm" if data.dialect else "ensemble"})
    model, probabilities = (_learn_elm if data.dialect else _learn_ensemble)(parts, config, runtime)
    model.facts |= {
        "rows": dict(zip(data.classes, np.bincount(data.labels).tolist(), strict=True)),
        "split": parts.rule,
        "validation": validation_scores(probabilities, data.labels[parts.is_validation]),
        "profile": _remembered(runtime.memo, "profile", lambda: profile(data.table, data.columns)),
    }
    return model


def check_settings(config: Config) -> None:
    """Refuse unknown experts and options before any data is read."""
    Ensemble(config.ensemble, 2)


def _shown(hooks: Hooks, advance: Callable[[str], None], metric: str) -> Hooks:
    def on_step(step: int, metrics: dict[str, float]) -> None:
        advance(f"{metric.replace('_', ' ')} {metrics[metric]:.4f}")
        hooks.on_step(step, metrics)

    return Hooks(on_step, hooks.save, hooks.save_every_s, hooks.resume)


def _remembered(memo: Memo, key: Any, compute: Callable[[], Any]) -> Any:
    if key not in memo:
        memo[key] = compute()
    return memo[key]


def _learn_ensemble(parts: Partition, config: Config, runtime: Runtime) -> tuple[Model, np.ndarray]:
    data, heads = parts.learn, Ensemble(config.ensemble, 2).reads_heads
    memo = runtime.memo.setdefault(config.mask, {})
    sessions = _remembered(
        memo, heads, lambda: Sessions.from_table(data.table, config.mask, heads=heads)
    )

    def run_loop(problem: Problem) -> Checkpoint:
        with bar("Training the selector", config.ensemble.epochs) as advance:
            return runtime.run_loop(problem, _shown(runtime.hooks, advance, "validation_accuracy"))

    fitted = fit_ensemble(
        config.ensemble,
        sessions,
        data.labels,
        parts.groups,
        parts.is_validation,
        config.seed,
        run_loop,
        memo,
    )
    settings, readable = (config.unknown_rate, config.seed), fitted.ensemble.readable(sessions)
    novelty = _remembered(
        memo,
        (settings, np.count_nonzero(readable.length)),
        lambda: SessionNovelty.fit(
            readable,
            data.labels,
            parts.groups,
            host_numbers(data.table),
            *settings,
            names_hidden=config.mask.server_name,
        ),
    )
    chosen = fitted.ensemble.choose(sessions[:: len(data) // 5000 + 1])
    shares = {
        route.name: float((chosen == number).mean())
        for number, route in enumerate(fitted.ensemble.routes)
    }
    facts = {"epochs": fitted.epochs, "shares": shares}
    return (
        SessionModel(config, data.classes, facts, "", fitted.ensemble, novelty),
        fitted.validation,
    )


def _learn_elm(parts: Partition, config: Config, runtime: Runtime) -> tuple[Model, np.ndarray]:
    data, settings, held = parts.learn, config.elm, parts.is_validation
    assert data.dialect
    with bar("Selecting features", 1) as advance:
        selection = _remembered(
            runtime.memo,
            (settings.selection, settings.scaling, config.seed),
            lambda: choose_features(
                settings,
                data.columns,
                feature_matrix(data.table, data.columns),
                data.labels,
                held,
                config.seed,
            ),
        )
        advance(f"{len(selection.kept)} of {len(data.columns)} kept")
    features = feature_matrix(data.table, selection.kept)
    with bar("Swarming", settings.swarm.iterations + 1) as advance:
        fitted = fit_elm(
            settings,
            features,
            data.labels,
            held,
            config.seed,
            benign=labels.find_benign(data.classes, config.data.benign),
            scorer=runtime.scorer,
            hooks=_shown(runtime.hooks, advance, "fitness"),
        )
    elm, curve = fitted.elm, fitted.curve
    novelty = FlowNovelty.fit(
        elm.scale(features), data.labels, held, config.unknown_rate, config.seed
    )
    facts = {
        "selection": asdict(selection) | {"left_out": data.left_out},
        "swarm": {"fitness": curve, "converged_at": converged_at(curve)},
    }
    model = FlowModel(config, data.classes, facts, "", elm, novelty, selection.kept, data.dialect)
    return model, fitted.validation
