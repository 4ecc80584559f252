"""What `train`, `tune` and `compare` all report and track."""

from typing import Any

import numpy as np

from flowsift.data.sources import Sources, describe
from flowsift.data.splits import REPEAT, Split
from flowsift.evaluation.audit import Audit, audit
from flowsift.evaluation.report_sections import audit_section, data_section
from flowsift.io.storage import Location
from flowsift.report.blocks import Section
from flowsift.tracking.failures import StepFailures
from flowsift.tracking.runs import Run
from flowsift.workflows.training_data import TrainingData

REPORT = "report.html"


def retest_notes(scorings: int) -> list[str]:
    note = (
        f"These test rows have now been scored {scorings} times. If an earlier score guided the"
        " choice of this model or its settings, this score is too high: test on new rows."
    )
    return [note] if scorings > 1 else []


def data_parameters(data: TrainingData, split: Split, sources: Sources) -> dict[str, Any]:
    return {
        "data.fingerprint": data.rows.fingerprint(),
        "data.rows": len(data.rows),
        "data.classes": len(data.rows.classes),
        "data.sources": describe(sources),
        "split.rule": split.rule,
    }


def audited(data: TrainingData, failures: StepFailures) -> Audit | None:
    with failures.tolerated("The audit"):
        return audit(data.rows, data.config, data.counts.dropped[REPEAT])
    return None


def data_sections(data: TrainingData, found: Audit | None) -> list[Section]:
    counts = dict(zip(data.rows.classes, np.bincount(data.rows.labels).tolist(), strict=True))
    section = data_section(counts, data.counts.dropped, data.config)
    return [audit_section(found), section] if found else [section]


def store_report(report: str, folder: Location, run: Run) -> str:
    run.log_text(REPORT, report)
    (folder / REPORT).write(report.encode())
    return (folder / REPORT).name
