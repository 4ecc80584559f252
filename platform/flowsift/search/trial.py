"""One trial: learn with some settings, and score on the validation rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import optuna

from flowsift.config import Config
from flowsift.data.splits import Split
from flowsift.errors import InputError, redact
from flowsift.evaluation.scoring import classify_table, timed
from flowsift.io.checkpoints import Hooks, Metrics
from flowsift.models.kinds import fit_model, model_class
from flowsift.models.runtime import FitCache, Runtime

_RUNG_SHARE, _LATEST_RUNG = 3, 9  # a trial is judged a third of the way in, or at this step
_TRIALS_BEFORE_PRUNING, _SURVIVING_PERCENT = 6, 75


@dataclass
class Trial:
    number: int
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "failed"] = "complete"
    validation: dict[str, float] = field(default_factory=dict)  # accuracy, macro_f1 and loss
    us_per_row: float | None = None
    early_loss: float | None = None  # at the step where poor trials are stopped
    steps: list[Metrics] = field(default_factory=list)
    started: float = field(default_factory=time.time)
    seconds: float = 0
    error: str = ""


class _Pruned(Exception):
    pass


def is_hopeless(early_loss: float, rivals: list[float]) -> bool:
    """The early loss only hints at the final score, so one as good as the best trial's passes."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.PercentilePruner(
        _SURVIVING_PERCENT, n_startup_trials=_TRIALS_BEFORE_PRUNING
    )
    study = optuna.create_study(pruner=pruner)
    for loss in rivals:
        study.add_trial(optuna.trial.create_trial(value=loss, intermediate_values={0: loss}))
    trial = study.ask()
    trial.report(early_loss, 0)
    return trial.should_prune() and early_loss > rivals[0]


@dataclass
class TrialRunner:
    """What all trials share. Each process that runs trials keeps one, with what it can reuse."""

    config: Config
    split: Split
    reload: Callable[[Config], Split]  # for a trial that changes how rows are read
    choices: dict[str, list[Any]] = field(default_factory=dict)  # by setting, secrets and all
    cache: FitCache = field(default_factory=FitCache)

    def configured(self, settings: dict[str, Any]) -> Config:
        """The config for a trial's settings, whose URIs get their secrets back."""
        whole = {
            name: choice
            for name, value in settings.items()
            for choice in self.choices.get(name, ())
            if redact(choice) == value != choice
        }
        return self.config.updated(settings | whole)

    def run(
        self, number: int, settings: dict[str, Any], rivals: list[float] | None, runtime: Runtime
    ) -> Trial:
        trial = Trial(number, settings)

        def on_step(step: int, metrics: Metrics) -> None:
            trial.steps.append(metrics)
            kind = model_class(config.method)
            if step == min(kind.steps(config) // _RUNG_SHARE, _LATEST_RUNG):
                trial.early_loss = min(each[kind.step_loss] for each in trial.steps)
                if rivals and is_hopeless(trial.early_loss, rivals):
                    raise _Pruned

        try:
            config = self.configured(settings | {"elm.refit": False})  # it changes no score
            split, cache = self.split, self.cache
            if not config.reads_like(self.config):
                split, cache = self.reload(config), FitCache()
            model = fit_model(split, config, replace(runtime, hooks=Hooks(on_step), cache=cache))
            trial.validation, rows = model.training["validation"], split.train.table[:1024]
            # The least of a few timings, since other trials share the machine.
            trial.us_per_row = min(timed(partial(classify_table, model), rows)[1] for _ in range(3))
        except _Pruned:
            trial.state = "pruned"
        except InputError as error:  # settings that are each valid may not go together
            trial.state, trial.error = "failed", str(error)
        trial.seconds = time.time() - trial.started
        return trial
