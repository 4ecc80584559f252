"""`evaluate`: a model's scores on labelled rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, to_arrow, to_numpy
from flowsift.config import Overrides
from flowsift.data import labels
from flowsift.data.background import Background
from flowsift.data.labelled import Census, check_rules, read_labelled
from flowsift.data.sources import Sources, describe, find_files
from flowsift.evaluation import metrics
from flowsift.evaluation.drift import Drift
from flowsift.model import FlowModel, Verdicts
from flowsift.storage import PathLike
from flowsift.workflows.loading import in_batches
from flowsift.workflows.models import open_model_for

_UNKNOWN = "(unknown)"


def evaluate(model: PathLike, sources: Sources, *, settings: Overrides = ()) -> dict[str, Any]:
    """Score every usable row. A row of a class that the model lacks is right if flagged unknown."""
    files, census = find_files(sources), Census()
    loaded = open_model_for("evaluate", model, settings, files)
    config, classes = loaded.config, [*loaded.classes, _UNKNOWN]
    # A model trained on folded labels needs them folded; one that was not can be scored so too.
    is_folded = config.data.binary and not set(loaded.classes) <= {labels.BENIGN, labels.ATTACK}
    given = (
        np.array(
            [labels.fold(name, config.data.benign) != labels.ATTACK for name in loaded.classes], int
        )
        if is_folded
        else np.arange(len(classes))
    )
    classes = [labels.ATTACK, labels.BENIGN, _UNKNOWN] if is_folded else classes
    unknown = len(classes) - 1
    matrix, flags = np.zeros((len(classes), len(classes) + 1), np.int64), np.zeros((2, 2), np.int64)
    drift = Drift(loaded.facts["profile"], loaded.columns if isinstance(loaded, FlowModel) else [])
    calibration, microseconds, unseen = np.zeros(10), list[float](), set[str]()

    def checked() -> Iterator[pa.Table]:
        for file in files:
            for rows in read_labelled(file, config, loaded.dialect, census):
                loaded.check(rows)
                yield rows.table

    def judged() -> Iterator[pa.Table]:
        background = Background(loaded.facts["background"], config.data.background)
        for batch in in_batches(checked()):
            table = background.settle_table(batch, census)
            if len(table):
                microseconds.append(metrics.timed(loaded.predict, table)[1] * len(table))
                drift.add(table)
                yield _with_verdicts(table, loaded.judge(loaded.inputs(table)))

    for table in loaded.settled(judged()):
        names, name_of = factorize(table["label"])
        if config.data.binary:
            names = [labels.fold(name, config.data.benign) for name in names]
        known, places = metrics.align(classes[:-1], names)
        unseen.update(known[unknown:])
        said, confidence, is_flagged = (
            to_numpy(table[name]) for name in ("said", "confidence", "unknown")
        )
        truth, predicted = np.minimum(places, unknown)[name_of], np.where(said < 0, -1, given[said])
        is_new = truth == unknown
        matrix += metrics.confusion(
            truth, np.where(is_new & is_flagged, unknown, predicted), len(classes)
        )
        np.add.at(flags, (is_new.astype(int), is_flagged.astype(int)), 1)
        calibration += metrics.calibration_sums(confidence[~is_new], (predicted == truth)[~is_new])
    check_rules(config, census, every_rule=False)
    census.check(describe(sources), every_class=False)
    rows, (familiar, new) = int(matrix.sum()), flags.sum(axis=1).tolist()
    return {
        "rows": rows,
        **metrics.scores(matrix, classes),
        "us_per_row": sum(microseconds) / max(rows, 1),
        "calibration_error": None
        if is_folded
        else metrics.calibration_error(calibration, familiar),
        "unknown": {
            "classes": sorted(unseen),
            "rows": new,
            "flagged": int(flags[1, 1]) / new if new else None,
            "false_alarms": int(flags[0, 1]) / familiar if familiar else None,
        },
        "drift": drift.summary(),
        "dropped": dict(census.dropped),
    }


def _with_verdicts(table: pa.Table, verdicts: Verdicts) -> pa.Table:
    kept = {name: table[name] for name in ("file", "src_ip", "label") if name in table.column_names}
    return pa.table(
        kept
        | {
            "said": to_arrow(verdicts.labels),
            "confidence": to_arrow(verdicts.confidence),
            "unknown": to_arrow(verdicts.unknown),
            "strangeness": to_arrow(verdicts.strangeness, verdicts.labels >= 0),
        }
    )
