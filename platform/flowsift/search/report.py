"""The section on a search, and its figures."""

import math
import warnings

import numpy as np
import optuna

from flowsift.report import charts
from flowsift.report.blocks import Chart, Section, Table
from flowsift.search.record import SearchRecord
from flowsift.search.study import build_study
from flowsift.search.trial import Trial

_FEWEST_TO_COMPARE = 3


def search_charts(record: SearchRecord) -> dict[str, Chart]:
    """By name: history, pareto, and with enough trials importance and contour or grid."""
    space, trials = record.space, record.complete()
    scores = [trial.validation[space.objective] for trial in trials]
    title = f"Validation {space.objective.replace('_', ' ')}"
    gains = np.array([record.score(trial) for trial in trials])
    records = np.flatnonzero(gains == np.maximum.accumulate(gains)).tolist()
    speeds = [trial.us_per_row for trial in trials]
    front = [trials.index(trial) for trial in record.pareto()]
    figures = {
        "history": Chart(
            "Completed trials; the line joins each best so far.",
            charts.points([trial.number for trial in trials], scores, "Trial", title, records),
        ),
        "pareto": Chart(
            "Score against speed; the line is the Pareto front.",
            charts.points(speeds, scores, "Microseconds a row", title, front),
        ),
    }
    study = build_study(record, seed=0)
    if len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) < _FEWEST_TO_COMPARE:
        return figures
    with warnings.catch_warnings(action="ignore"):
        importances = optuna.importance.get_param_importances(
            study, target=lambda trial: -trial.values[0]
        )
    figures["importance"] = Chart(
        "How much of the difference between good and poor trials each setting explains.",
        charts.bars({_short(key): value for key, value in importances.items()}, "Importance"),
    )
    if space.sampler == "grid" and len(space.parameters) == 2:
        figures["grid"] = _grid(record, title)
    numeric = [
        key
        for key in importances
        if all(isinstance(trial.settings[key], int | float) for trial in trials)
    ][:2]
    if len(numeric) == 2:
        is_log = [
            space.parameters[key].log and all(trial.settings[key] > 0 for trial in trials)
            for key in numeric
        ]
        axes = [
            [math.log10(trial.settings[key]) if log else trial.settings[key] for trial in trials]
            for key, log in zip(numeric, is_log, strict=True)
        ]
        names = [
            f"log10 of {key}" if log else key for key, log in zip(numeric, is_log, strict=True)
        ]
        figures["contour"] = Chart(
            "The score over the two numeric settings that matter most.",
            charts.contour(axes[0], axes[1], scores, names[0], names[1], title),
        )
    return figures


def search_section(record: SearchRecord, chosen: Trial, figures: dict[str, Chart]) -> Section:
    keys, default = record.space.parameters, record.trials.get(0, chosen).settings
    trials = [
        {"Trial": trial.number, "State": trial.error or trial.state}
        | {name.title(): _cell(trial.validation.get(name)) for name in ("loss", "accuracy")}
        | {"µs a row": _cell(trial.us_per_row)}
        | {key: _cell(trial.settings[key]) for key in keys}
        for _, trial in sorted(record.trials.items())
    ]
    settings = [
        {"Setting": key, "Chosen": _cell(chosen.settings[key]), "Default": _cell(default[key])}
        for key in keys
    ]
    text = (
        f"Of {len(trials)} trials, number {chosen.number} was trained. Trial 0 has the default"
        " settings. Only this model saw the test rows."
    )
    return Section(
        "Search", [text, Table(settings), *figures.values(), Table(trials, "Every trial")]
    )


def _grid(record: SearchRecord, title: str) -> Chart:
    (down, rows), (across, columns) = (
        (key, values.choices or []) for key, values in record.space.parameters.items()
    )
    cells = np.full((len(rows), len(columns)), np.nan)
    for trial in record.complete():
        if trial.settings[down] in rows and trial.settings[across] in columns:
            cells[rows.index(trial.settings[down]), columns.index(trial.settings[across])] = (
                record.score(trial)
            )
    shades = np.nan_to_num(
        (cells - np.nanmin(cells)) / max(np.nanmax(cells) - np.nanmin(cells), 1e-9)
    )
    texts = [["" if np.isnan(cell) else f"{abs(cell):.3f}" for cell in row] for row in cells]
    return Chart(
        f"{title} over the grid; darker is better.",
        charts.heat_map(shades, texts, rows, columns, across, down),
    )


def _short(key: str) -> str:
    return key.partition(".")[2] or key


def _cell(value: object) -> str:
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
