"""The sections of every report: the verdict, scores, the audit and the data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowsift.compute import metrics
from flowsift.config import Config, flatten
from flowsift.evaluation.audit import Audit
from flowsift.report import charts
from flowsift.report.blocks import Chart, Section, Table, percent

ScoreRow = Mapping[str, Any]  # a row of `score_table`
_LARGEST_MATRIX = 60
_NO_LEAK = "No single column or byte position gives the label."


def verdict_lines(rows: Sequence[ScoreRow], subject: str, rule: str) -> list[str]:
    """What `subject` scored, and how that stands against XGBoost."""
    by_name = {row["model"]: row for row in rows}
    own, trees = by_name[subject], by_name.get("xgboost")
    low, high = own["interval"]
    lines = [
        f"{subject} labels {own['accuracy']:.2%} of the test rows rightly (95% interval {low:.2%}"
        f" to {high:.2%}), with a macro F1 of {own['macro_f1']:.3f}."
    ]
    if trees and trees is not own:
        gap = 100 * (own["accuracy"] - trees["accuracy"])
        ratio = trees["us_per_row"] / own["us_per_row"]
        certainty = (
            "more than chance explains" if own["p_value"] < 0.05 else "which chance could explain"
        )
        standing = (
            f"{abs(gap):.2f} points {'above' if gap > 0 else 'below'} XGBoost's"
            f" {trees['accuracy']:.2%}, {certainty} (p = {own['p_value']:.2g})"
        )
        speed = f"{ratio:.1f} times as fast" if ratio >= 1 else f"{1 / ratio:.1f} times as slow"
        lines.append(f"That is {standing if gap else 'the same as XGBoost'}. It is {speed}.")
    return [*lines, f"Split: {rule}."]


def score_table_section(rows: Sequence[ScoreRow]) -> Section:
    cells = [
        {
            "Model": row["model"],
            "Accuracy": percent(row["accuracy"]),
            "95% interval": "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(
                map(percent, row["interval"])
            ),
            "Macro F1": f"{row['macro_f1']:.3f}",
            "Calibration error": f"{row['calibration_error']:.3f}",
            "µs a row": f"{row['us_per_row']:,.2f}",
            "Training, s": f"{row['train_seconds']:.1f}",
            "p against XGBoost": "–" if row["p_value"] is None else f"{row['p_value']:.2g}",
        }
        for row in rows
    ]
    caption = "Accuracy with its 95% interval, against the time from loaded rows to labels."
    chart = Chart(caption, charts.speed_against_accuracy(rows))
    return Section("Accuracy and speed", [Table(cells), chart])


def classes_section(subject: str, matrix: np.ndarray, classes: list[str]) -> Section:
    rows = [
        {
            "Class": name,
            "Test rows": own["rows"],
            "Precision": percent(own["precision"]),
            "Recall (sensitivity)": percent(own["recall"]),
            "Specificity": percent(own["specificity"]),
            "F1": f"{own['f1']:.3f}",
        }
        for name, own in metrics.scores(matrix, classes)["per_class"].items()
    ]
    section = Section(f"Classes, for {subject}", [Table(rows)])
    if len(classes) <= _LARGEST_MATRIX:
        columns = [*classes, "(no label)"][: len(classes) + bool(matrix[:, -1].any())]
        matrix = matrix[:, : len(columns)]
        cells = [[str(count or "") for count in row] for row in matrix]
        shades = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        caption = "Test rows by true and given label, shaded by their share of the true class."
        drawing = charts.heat_map(shades, cells, classes, columns, "Given label", "True label")
        section.blocks.append(Chart(caption, drawing))
    return section


def audit_section(audit: Audit) -> Section:
    checks: dict[str, object] = {
        "Repeated rows, dropped": audit.repeats,
        "Identical rows with conflicting labels": audit.conflicts,
    }
    for name, score in audit.splits.items():
        rule = "at random" if name == "random" else f"by {name}"
        checks[f"Probe accuracy, split {rule}"] = percent(score)
    if audit.name_hidden is not None:
        checks["Probe accuracy, server name hidden"] = percent(audit.name_hidden)
    leaks = [
        {"This input alone": leak.where, "Gives": leak.gives}
        | {"Accuracy": percent(leak.accuracy), "By guessing": percent(leak.by_guessing)}
        for leak in audit.leaks
    ]
    servers = dict(Counter(audit.background).most_common())
    blocks: list[str | Table | Chart] = [
        f"The probe is {audit.probe}: its scores compare with each other, not with the model's.",
        Table.of(checks, "Check", "Result"),
        Table(leaks, f"{len(leaks)} single inputs" * (len(leaks) > 12)) if leaks else _NO_LEAK,
        Table.of(servers, "Server", "Labels that share it", f"{len(servers)} background servers"),
    ]
    return Section("Audit", blocks)


def data_section(classes: Mapping[str, int], dropped: Mapping[str, int], config: Config) -> Section:
    settings = flatten(config.model_dump(exclude={"cluster"}))
    blocks: list[str | Table | Chart] = [
        f"{sum(classes.values()):,} usable rows in {len(classes)} classes.",
        Table.of(dropped, "Dropped because", "Rows"),
        Table.of(classes, "Class", "Rows", "Rows by class"),
        Table.of(settings, "Setting", "Value", "Settings"),
    ]
    return Section("Data and settings", blocks)
