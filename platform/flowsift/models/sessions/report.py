"""What the report shows of an ensemble's experts."""

import numpy as np

from flowsift.config import MaskConfig
from flowsift.data.labelled_rows import LabelledRows
from flowsift.io.checkpoints import under
from flowsift.models.record import TrainingRecord
from flowsift.models.sessions.ensemble import Ensemble
from flowsift.report import charts
from flowsift.report.blocks import Chart, Table, percent

_SAMPLE = 2000


def shares_chart(training: TrainingRecord, caption: str) -> Chart:
    epochs = training["epochs"]
    series = {name: [epoch[name] for epoch in epochs] for name in epochs[0]}
    return Chart(f"{caption}, by epoch.", charts.shares(under("share/", series)))


def coverage(ensemble: Ensemble, mask: MaskConfig, test: LabelledRows) -> list[Table | Chart]:
    sample = test[np.arange(len(test)) % (len(test) // _SAMPLE + 1) == 0]
    sessions, truth = ensemble.views(sample.table, mask), sample.labels
    names, chosen = [route.name for route in ensemble.routes], ensemble.choose(sessions)
    right = ensemble.open_routes(ensemble.view_sets(sessions)).T & [
        ensemble.answer(sessions, np.full(len(truth), route))[0].argmax(axis=1) == truth
        for route in range(len(names))
    ]
    is_chosen = chosen == np.arange(len(names))[:, None]
    rows = [
        {
            "Expert": name,
            "Share of test rows": percent(own.mean()),
            "Accuracy on all rows": percent(is_right.mean()),
            "Accuracy on its own": percent(is_right[own].mean() if own.any() else None),
        }
        for name, own, is_right in zip(names, is_chosen, right, strict=True)
    ]
    everyone = np.vstack([right, (right & is_chosen).any(axis=0)])
    shades = np.vstack([np.where(is_chosen, 1, 0.45), np.ones(len(truth))]) * everyone
    shades = shades[:, np.lexsort((*~everyone[::-1], chosen))]
    axis = "Test rows, grouped by the chosen expert"
    caption = (
        "Coverage: a column for each test row. Colour is a right answer, dark where that expert was"
        " the one chosen."
    )
    drawing = charts.heat_map(shades, None, [*names, "ensemble"], [], axis, "")
    return [Table(rows), Chart(caption, drawing)]
