"""`evaluate`: a model's scores on labelled rows."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from flowsift.config import Overrides
from flowsift.data.background import Background
from flowsift.data.dataset import Dataset, check_rules
from flowsift.data.drift import Drift
from flowsift.data.rows import Rows, with_column
from flowsift.data.sources import Sources, describe, find_files
from flowsift.evaluation.context_scores import ContextScores
from flowsift.evaluation.running_scores import RunningScores
from flowsift.inference.classifier import Classifier
from flowsift.io.storage import PathLike
from flowsift.models.base import Model
from flowsift.workflows.models import open_model_for

_BATCH_ROWS = 100_000


def evaluate(model: PathLike, sources: Sources, *, settings: Overrides = ()) -> dict[str, Any]:
    """Score every usable row. A row of a class that the model lacks is right if flagged unknown."""
    files = find_files(sources)
    loaded = open_model_for("evaluate", model, settings, files)
    dataset = Dataset(files, loaded.config, loaded.schema.dialect)
    background = Background(loaded.training["background"], loaded.config.data.background)
    drift, scores = Drift(loaded.training["profile"]), RunningScores(loaded)
    classifier, seconds = Classifier(loaded, carried=["truth"], scoring=True), 0.0
    context = ContextScores(loaded)
    loaded.warm_up()
    for table in _joined(loaded, dataset.batches()):
        if len(table := background.treat_table(table, dataset.counts)):
            context.add(table)
            drift.add(loaded.schema.drift_features(table))
            rows = Rows(with_column(table, "truth", table["label"]), loaded.schema.dialect)
            started = time.perf_counter()
            labelled = classifier.push(rows)
            seconds += time.perf_counter() - started
            scores.add(labelled)
    scores.add(classifier.close())
    check_rules(loaded.config, dataset.counts, every_rule=False)
    dataset.counts.check(describe(sources), every_class=False)
    result = scores.result()
    return result | {
        "us_per_row": 1e6 * seconds / max(result["rows"], 1),
        "context": context.result(),
        "drift": drift.summary(),
        "dropped": dict(dataset.counts.dropped),
    }


def _joined(model: Model, batches: Iterable[Rows]) -> Iterator[pa.Table]:
    """Small tables, checked and joined into large ones."""
    waiting: list[pa.Table] = []
    for rows in batches:
        model.schema.check(rows, model.config.data, "the model")
        is_full = sum(map(len, waiting)) >= _BATCH_ROWS
        if waiting and (is_full or rows.table.schema != waiting[0].schema):
            yield pa.concat_tables(waiting).combine_chunks()
            waiting = []
        waiting.append(rows.table)
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()
