"""Checks whether a score can be believed. Quick probe models stand in for the real one."""

from dataclasses import dataclass, field

import numpy as np

from flowsift.compute.arrow import factorize
from flowsift.config import Config
from flowsift.data.background import digest, goes_to, shared_servers
from flowsift.data.groups import Grouping, hold_out
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.splits import grouping_of
from flowsift.errors import InputError
from flowsift.evaluation.probes import BINS, PROBES, Probe, SessionProbe, are_pcap_files

_SAMPLE = 20_000
_LEAK_ABOVE = 0.9  # of the way from guessing to certainty
_SPLIT_GAP = 0.03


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
    background: dict[str, int] = field(default_factory=dict)  # servers, and their labels' count
    findings: list[str] = field(default_factory=list)


def audit(data: LabelledRows, config: Config, repeats: int) -> Audit:
    """`data` is without the `repeats`, which were dropped."""
    probe, copies = PROBES[data.schema.kind], np.unique(data.contents, return_counts=True)[1]
    result = Audit(repeats, int(copies[copies > 1].sum()), probe.description)
    if result.conflicts:
        result.findings.append(
            f"{result.conflicts} rows are identical to a row with another label, so no model can be"
            " right on all."
        )
    sample = data[np.random.default_rng(config.seed).random(len(data)) * len(data) < _SAMPLE]
    if isinstance(probe, SessionProbe):
        _check_sessions(result, data, config)
    _compare_splits(result, probe, sample, config)
    _find_leaks(result, probe, sample, config)
    return result


def _check_sessions(result: Audit, data: LabelledRows, config: Config) -> None:
    if shared := shared_servers(data):
        result.background = {} if config.mask.server_name else shared
        result.findings.append(
            f"{goes_to(data.table, list(map(digest, shared))).sum()} sessions go to {len(shared)}"
            " servers that many labels share. Set data.background to drop or class."
        )
    if are_pcap_files(data):
        result.findings.append(
            "These rows are the starts of pcap files. They hold link types, times, addresses and"
            " ports, which tell the recording and not the application."
        )


def _held_out(data: LabelledRows, grouping: Grouping, seed: int) -> np.ndarray:
    return hold_out(data.labels, grouping, np.ones(len(data), bool), 0.25, seed)


def _compare_splits(result: Audit, probe: Probe, data: LabelledRows, config: Config) -> None:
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
            held_out[name], result.splits[name] = held, probe.accuracy(data, held, config)
    for name, accuracy in result.splits.items():
        if result.splits.get("random", 0) - accuracy > _SPLIT_GAP:
            result.findings.append(
                f"A probe scores {result.splits['random']:.1%} on a random split but {accuracy:.1%}"
                f" split by {name}: rows of one recording resemble each other."
            )
    if (
        held_out
        and isinstance(probe, SessionProbe)
        and any(factorize(data.table["server_name"])[0])
    ):
        basis = "file" if "file" in held_out else next(iter(held_out))
        result.name_hidden = probe.accuracy(
            data, held_out[basis], config.updated({"mask.server_name": True})
        )
        if result.splits[basis] - result.name_hidden > _SPLIT_GAP:
            result.findings.append(
                f"With the server name hidden, a probe falls from {result.splits[basis]:.1%} to"
                f" {result.name_hidden:.1%}."
            )


def _find_leaks(result: Audit, probe: Probe, data: LabelledRows, config: Config) -> None:
    held = _held_out(data, grouping_of(data, "random"), config.seed)
    for name, values in probe.single_inputs(data, config).items() if held.any() else ():
        if leak := _leak(name, values.astype(np.int64), data, held):
            result.leaks.append(leak)
    result.leaks.sort(key=lambda leak: (leak.gives != "the label", -round(leak.accuracy, 2)))
    if result.leaks:
        named = ", ".join(leak.where for leak in result.leaks[:4])
        result.findings.append(
            f"An input alone nearly gives the label or a group of labels: {named}"
            + (f" and {len(result.leaks) - 4} more." if len(result.leaks) > 4 else ".")
        )


def _leak(name: str, values: np.ndarray, data: LabelledRows, held: np.ndarray) -> Leak | None:
    """Whether a look-up table on this one input gives the label, or parts the labels in two."""
    classes = len(data.classes)
    cells = values * classes + data.labels
    seen = np.bincount(cells[~held], minlength=BINS * classes).reshape(BINS, classes)
    unseen = np.bincount(cells[held], minlength=BINS * classes).reshape(BINS, classes)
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
        accuracy = tried[np.arange(BINS), answers].sum() / tried.sum()
        guessing = tried[:, guess].sum() / tried.sum()
        needed = _LEAK_ABOVE if gives == "the label" else 0.97
        if guessing < 1 and (accuracy - guessing) / (1 - guessing) > needed:
            return Leak(name, gives, float(accuracy), float(guessing))
    return None
