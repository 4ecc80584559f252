"""Rebuilds an Optuna study from the record."""

import optuna

from flowsift.search.record import SearchRecord
from flowsift.search.trial import Trial

_RANDOM_STARTS = 6
_DIRECTIONS = optuna.study.StudyDirection.MAXIMIZE, optuna.study.StudyDirection.MINIMIZE


def build_study(
    record: SearchRecord, seed: int, storage: optuna.storages.BaseStorage | None = None
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = (
        seed + 7919 * len(record.trials)
    ) % 2**32  # or a resumed search would draw its first points again
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_STARTS, seed=seed)
    study = optuna.create_study(
        storage=storage,
        study_name=record.id,
        sampler=sampler if record.space.sampler == "tpe" else optuna.samplers.RandomSampler(seed),
        directions=_DIRECTIONS[: 1 + record.space.speed],
    )
    for trial in record.trials.values():
        tell(study, record, trial)
    return study


def tell(study: optuna.Study, record: SearchRecord, trial: Trial) -> None:
    """Add a finished trial that the study did not suggest."""
    point = record.space.to_optuna(trial.settings)
    if point is not None and trial.state != "failed":
        values = objectives(record, trial)
        state = optuna.trial.TrialState.COMPLETE if values else optuna.trial.TrialState.PRUNED
        study.add_trial(
            optuna.trial.create_trial(
                state=state,
                params=point,
                distributions=record.space.distributions(),
                values=values or None,
            )
        )


def objectives(record: SearchRecord, trial: Trial) -> list[float]:
    if trial.state != "complete":
        return []
    return [record.score(trial), trial.us_per_row or 0][: 1 + record.space.speed]
