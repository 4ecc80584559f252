"""The sections of every report: the verdict, scores, the audit and the data."""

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
    table = Table(
        (
            "Model",
            "Accuracy",
            "95% interval",
            "Macro F1",
            "Calibration error",
            "µs a row",
            "Training, s",
            "p against XGBoost",
        ),
        [
            (
                row["model"],
                percent(row["accuracy"]),
                "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(map(percent, row["interval"])),
                f"{row['macro_f1']:.3f}",
                f"{row['calibration_error']:.3f}",
                f"{row['us_per_row']:,.2f}",
                f"{row['train_seconds']:.1f}",
                "–" if row["p_value"] is None else f"{row['p_value']:.2g}",
            )
            for row in rows
        ],
    )
    chart = Chart(
        "Accuracy with its 95% interval, against the time from loaded rows to labels.",
        charts.speed_against_accuracy(rows),
    )
    return Section("Accuracy and speed", [table, chart])


def classes_section(subject: str, matrix: np.ndarray, classes: list[str]) -> Section:
    rows = [
        (
            name,
            own["rows"],
            percent(own["precision"]),
            percent(own["recall"]),
            percent(own["specificity"]),
            f"{own['f1']:.3f}",
        )
        for name, own in metrics.scores(matrix, classes)["per_class"].items()
    ]
    section = Section(
        f"Classes, for {subject}",
        [
            Table(
                ("Class", "Test rows", "Precision", "Recall (sensitivity)", "Specificity", "F1"),
                rows,
            )
        ],
    )
    if len(classes) <= _LARGEST_MATRIX:
        columns = [*classes, "(no label)"][: len(classes) + bool(matrix[:, -1].any())]
        matrix = matrix[:, : len(columns)]
        cells = [[str(count or "") for count in row] for row in matrix]
        shades = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        section.blocks.append(
            Chart(
                "Test rows by true and given label, shaded by their share of the true class.",
                charts.heat_map(shades, cells, classes, columns, "Given label", "True label"),
            )
        )
    return section


def audit_section(audit: Audit) -> Section:
    checks: list[tuple[str, object]] = [
        ("Repeated rows, dropped", audit.repeats),
        ("Identical rows with conflicting labels", audit.conflicts),
    ]
    checks += [
        (
            f"Probe accuracy, split {'at random' if name == 'random' else f'by {name}'}",
            percent(score),
        )
        for name, score in audit.splits.items()
    ]
    if audit.name_hidden is not None:
        checks.append(("Probe accuracy, server name hidden", percent(audit.name_hidden)))
    section = Section(
        "Audit",
        [
            (
                f"The probe is {audit.probe}: its scores compare with each other, not with the"
                " model's."
            ),
            Table(("Check", "Result"), checks),
        ],
    )
    if audit.leaks:
        rows = [
            (leak.where, leak.gives, percent(leak.accuracy), percent(leak.by_guessing))
            for leak in audit.leaks
        ]
        section.blocks.append(
            Table(
                ("This input alone", "Gives", "Accuracy", "By guessing"),
                rows,
                f"{len(rows)} single inputs" * (len(rows) > 12),
            )
        )
    else:
        section.blocks.append("No single column or byte position gives the label.")
    if audit.background:
        section.blocks.append(
            Table(
                ("Background server", "Labels that share it"),
                sorted(audit.background.items(), key=lambda item: -item[1]),
                f"{len(audit.background)} background servers",
            )
        )
    return section


def data_section(classes: Mapping[str, int], dropped: Mapping[str, int], config: Config) -> Section:
    section = Section(
        "Data and settings", [f"{sum(classes.values()):,} usable rows in {len(classes)} classes."]
    )
    if dropped:
        section.blocks.append(Table(("Dropped because", "Rows"), list(dropped.items())))
    section.blocks.append(Table(("Class", "Rows"), list(classes.items()), "Rows by class"))
    section.blocks.append(
        Table(
            ("Setting", "Value"),
            list(flatten(config.model_dump(exclude={"cluster"})).items()),
            "Settings",
        )
    )
    return section
