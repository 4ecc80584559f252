"""Checks whether a score can be believed. Quick probe models stand in for the real one."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from flowsift.capture.containers import is_capture
from flowsift.config import Config
from flowsift.data.background import digest, goes_to, shared_servers
from flowsift.data.dataset import Dataset
from flowsift.data.features import feature_matrix
from flowsift.data.partition import grouping_of
from flowsift.data.splits import Grouping, hold_out
from flowsift.data.views import Sessions
from flowsift.errors import InputError
from flowsift.experts import FittedExpert, create

_SAMPLE = 20_000
_LEAK_ABOVE = 0.9  # of the way from guessing to certainty
_SPLIT_GAP = 0.03
_BINS = 256
# Where a row that is the start of a pcap file keeps what identifies its recording.
_PCAP_FIELDS = {
    range(20, 24): "the capture's link type",
    range(24, 32): "the first packet's time",
    range(40, 52): "the first packet's MAC addresses (or IP header)",
    range(52, 80): "the first packet's IP addresses and ports",
}


@dataclass
class Leak:
    where: str
    gives: str
    accuracy: float
    by_guessing: float


@dataclass
class Audit:
    repeats: int
    conflicts: int = 0
    probe: str = ""
    splits: dict[str, float] = field(default_factory=dict)  # the probe's accuracy under each
    name_hidden: float | None = None
    leaks: list[Leak] = field(default_factory=list)
    background: dict[str, int] = field(
        default_factory=dict
    )  # servers, and the labels that share each
    background_rows: int = 0
    findings: list[str] = field(default_factory=list)


def audit(data: Dataset, config: Config, repeats: int) -> Audit:
    """`data` is without the `repeats`, which were dropped."""
    result = Audit(
        repeats,
        conflicts=int(
            (counts := np.unique(data.contents, return_counts=True)[1])[counts > 1].sum()
        ),
    )
    if result.conflicts:
        result.findings.append(
            f"{result.conflicts} rows are identical to a row with another label, so no model can be"
            " right on all."
        )
    if not data.dialect:
        shared = shared_servers(data)
        result.background = {} if config.mask.server_name else shared
        result.background_rows = int(goes_to(data.table, list(map(digest, shared))).sum())
        if result.background_rows:
            result.findings.append(
                f"{result.background_rows} sessions go to {len(shared)} servers that"
                " many labels share. Set data.background to drop or class."
            )
    data = data[np.random.default_rng(config.seed).random(len(data)) * len(data) < _SAMPLE]
    _compare_splits(result, data, config)
    _find_leaks(result, data, config)
    return result


def _held_out(data: Dataset, grouping: Grouping, seed: int) -> np.ndarray:
    return hold_out(data.labels, grouping, np.ones(len(data), bool), 0.25, seed)


def _compare_splits(result: Audit, data: Dataset, config: Config) -> None:
    result.probe = "a decision tree" if data.dialect else "a linear model on bytes, sizes and name"
    rules = {"random": "random", "time": "time"} | (
        {"file": "auto"} if grouping_of(data, "auto").rule.startswith("by file") else {}
    )
    held_out = {}
    for name, rule in rules.items():
        try:
            held = _held_out(data, grouping_of(data, rule), config.seed)
        except InputError:  # the rows have no usable times
            continue
        if held.any():
            held_out[name], result.splits[name] = held, _probe(data, held, config)
    for name, accuracy in result.splits.items():
        if result.splits.get("random", 0) - accuracy > _SPLIT_GAP:
            result.findings.append(
                f"A probe scores {result.splits['random']:.1%} on a random split but {accuracy:.1%}"
                f" split by {name}: rows of one recording resemble each other."
            )
    if (
        held_out
        and not data.dialect
        and pc.any(pc.not_equal(data.table["server_name"], "")).as_py()
    ):
        basis = "file" if "file" in held_out else next(iter(held_out))
        result.name_hidden = _probe(
            data, held_out[basis], config.updated({"mask.server_name": True})
        )
        if result.splits[basis] - result.name_hidden > _SPLIT_GAP:
            result.findings.append(
                f"With the server name hidden, a probe falls from {result.splits[basis]:.1%} to"
                f" {result.name_hidden:.1%}."
            )


def _probe(data: Dataset, held: np.ndarray, config: Config) -> float:
    if data.dialect:
        from sklearn.tree import DecisionTreeClassifier

        rows = np.nan_to_num(feature_matrix(data.table, data.columns)).clip(-1e30, 1e30).T
        tree = DecisionTreeClassifier(max_features=0.3, random_state=config.seed).fit(
            rows[~held], data.labels[~held]
        )
        return float((tree.predict(rows[held]) == data.labels[held]).mean())
    sessions, scores = Sessions.from_table(data.table, config.mask, heads=False), np.float32(0)
    for name in ("ngrams", "sizes", "name"):
        expert = create(name, len(data.classes), {"epochs": 4})
        assert isinstance(expert, FittedExpert)
        expert.state = expert.fit(sessions[~held], data.labels[~held], config.seed)
        scores = scores + expert.scores(sessions[held])
    return float((np.argmax(scores, axis=1) == data.labels[held]).mean())


def _find_leaks(result: Audit, data: Dataset, config: Config) -> None:
    held, has_headers = _held_out(data, grouping_of(data, "random"), config.seed), False
    if not held.any():
        return
    if data.dialect:
        matrix = np.nan_to_num(feature_matrix(data.table, data.columns))
        columns = {
            f"column {name}": np.searchsorted(
                np.quantile(values, np.linspace(0, 1, _BINS)[1:], method="lower"), values
            )
            for name, values in zip(data.columns, matrix, strict=True)
        }
    else:
        payload = Sessions.from_table(data.table, config.mask, heads=False).payload
        has_headers = bool(
            np.mean([is_capture(row.tobytes()) for row in payload[:: len(payload) // 500 + 1, :8]])
            > 0.5
        )
        columns = {
            f"byte {place}": values for place, values in enumerate(np.ascontiguousarray(payload.T))
        }
    for name, values in columns.items():
        if leak := _leak(name, values.astype(np.int64), data, held):
            place = int(name.split()[1]) if has_headers else -1
            leak.where += next(
                (f" ({field})" for span, field in _PCAP_FIELDS.items() if place in span), ""
            )
            result.leaks.append(leak)
    result.leaks.sort(key=lambda leak: (leak.gives != "the label", -round(leak.accuracy, 2)))
    if has_headers:
        result.findings.append(
            "These rows are the starts of pcap files. They hold link types, times, addresses and"
            " ports, which tell the recording and not the application."
        )
    if result.leaks:
        named = ", ".join(leak.where for leak in result.leaks[:4])
        result.findings.append(
            f"An input alone nearly gives the label or a group of labels: {named}"
            + (f" and {len(result.leaks) - 4} more." if len(result.leaks) > 4 else ".")
        )


def _leak(name: str, values: np.ndarray, data: Dataset, held: np.ndarray) -> Leak | None:
    """Whether a look-up table on this one input gives the label, or parts the labels in two."""
    classes = len(data.classes)
    seen, unseen = (
        np.bincount(values[rows] * classes + data.labels[rows], minlength=_BINS * classes).reshape(
            _BINS, classes
        )
        for rows in (~held, held)
    )
    tasks = {"the label": (seen, unseen)}
    # The labels that mostly take this input's commonest value, against the rest.
    usual = seen[seen.sum(axis=1).argmax()] > 0.5 * seen.sum(axis=0)
    if 2 <= usual.sum() <= classes - 2 and 0.2 < seen[:, usual].sum() / seen.sum() < 0.8:
        group = ", ".join(
            label for label, inside in zip(data.classes, usual, strict=True) if inside
        )
        sides = np.stack([usual, ~usual], axis=1)
        tasks[f"whether the label is one of: {group}"] = seen @ sides, unseen @ sides
    for gives, (known, tried) in tasks.items():
        guess = known.sum(axis=0).argmax()
        answers = np.where(known.any(axis=1), known.argmax(axis=1), guess)
        accuracy, guessing = (
            tried[np.arange(_BINS), answers].sum() / tried.sum(),
            tried[:, guess].sum() / tried.sum(),
        )
        needed = _LEAK_ABOVE if gives == "the label" else 0.97
        if guessing < 1 and (accuracy - guessing) / (1 - guessing) > needed:
            return Leak(name, gives, float(accuracy), float(guessing))
    return None
