"""One trial: learn with some settings, and score on the validation rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from flowsift.checkpoint import Hooks, Metrics
from flowsift.config import Config
from flowsift.data.partition import Partition
from flowsift.errors import InputError
from flowsift.evaluation.metrics import timed
from flowsift.learning import Runtime, learn
from flowsift.redaction import redact

_RUNG_SHARE, _LATEST_RUNG = 3, 9  # a trial is judged a third of the way in, or at this step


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


@dataclass
class Workbench:
    """What all trials share. Each process that runs trials keeps one, with what it can reuse."""

    config: Config
    parts: Partition
    reload: Callable[[Config], Partition]  # for a trial that changes how rows are read
    choices: dict[str, list[Any]] = field(default_factory=dict)  # by setting, secrets and all
    memo: dict[Any, Any] = field(default_factory=dict)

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
        self, number: int, settings: dict[str, Any], prune_above: float | None, runtime: Runtime
    ) -> Trial:
        trial = Trial(number, settings)

        def on_step(step: int, metrics: Metrics) -> None:
            trial.steps.append(metrics)
            total = (
                config.elm.swarm.iterations if config.method == "elm" else config.ensemble.epochs
            )
            if step == min(total // _RUNG_SHARE, _LATEST_RUNG):
                trial.early_loss = min(
                    each.get("fitness", each.get("validation_loss", 0)) for each in trial.steps
                )
                if prune_above is not None and trial.early_loss > prune_above:
                    raise _Pruned

        try:
            config = self.configured(settings | {"elm.refit": False})  # it changes no score
            parts, memo = (
                (self.parts, self.memo)
                if config.reads_like(self.config)
                else (self.reload(config), {})
            )
            model = learn(parts, config, replace(runtime, hooks=Hooks(on_step), memo=memo))
            trial.validation, rows = model.facts["validation"], parts.learn.table[:1024]
            # The least of a few timings, since other trials share the machine.
            trial.us_per_row = min(timed(model.predict, rows)[1] for _ in range(3))
        except _Pruned:
            trial.state = "pruned"
        except InputError as error:  # settings that are each valid may not go together
            trial.state, trial.error = "failed", str(error)
        trial.seconds = time.time() - trial.started
        return trial
