"""Rebuilds the shipped flood detector from generated captures, and from nothing else.

Each scene is written to a temporary file and read back as any capture is. None is ever sent.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import scenes
import traffic
from flowsift.capture.packets import PacketCounts, read_packets
from flowsift.capture.record import SECOND
from flowsift.capture.targets import records as r
from flowsift.capture.targets.features import window_matrix
from flowsift.capture.targets.watch import Watch
from flowsift.config import Config
from flowsift.floods.detector import FEWEST, WEIGHTS, Detector, loads
from flowsift.io.inputs import open_input
from flowsift.models.flows.fitting import fit_elm
from flowsift.models.runtime import Runtime

TRAINING, VALIDATION, TEST = range(12_000), range(20_000, 23_000), range(30_000, 33_000)  # seeds
FALSE_ALARMS = 0.005  # the share of ordinary validation scenes that may raise an incident
SETTINGS = {
    "elm.hidden": 64,
    "elm.polish_steps": 40_000,
    "elm.wave": 0,
    "elm.refit": False,
    "elm.class_weight": 0,
}
_WINDOWS_A_SCENE = 40
_ONSET = 3 * SECOND


@dataclass
class Example:
    windows: np.ndarray
    is_flood: np.ndarray
    is_ordinary: np.ndarray  # some windows are neither
    flood: str | None
    ordinary: list[str]


def has_flood(seed):
    return seed % 5 < 2


def examples(seeds):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "scene.pcap"
        for seed in seeds:
            scene = scenes.scene(seed, has_flood=has_flood(seed))
            file.write_bytes(traffic.capture(scene.packets))
            yield _labelled(file, scene)


def _labelled(file, scene):
    watch, parts = Watch(), [(np.zeros(0, r.SEEN), np.zeros(0, r.WINDOW))]
    with open_input(file) as source:
        for batch in read_packets([source], PacketCounts(), other_protocols=True, join=False):
            parts.append(watch.see(batch.data, batch.packets))
    seen, windows = map(np.concatenate, zip(*parts, strict=True))
    sent = scene.packets[scene.packets["is_attack"]]
    attack = seen[np.isin(seen["src"][:, 1] & 0xFFFFFFFF, sent["src"])]
    is_flood, is_ordinary = np.zeros(len(windows), bool), np.ones(len(windows), bool)
    for kind in np.unique(attack["kind"]):
        own = attack[attack["kind"] == kind]
        is_hit = np.isin(windows["target"], [own["host"], own["prefix"]]) & (
            windows["kind"] == kind
        )
        before = np.searchsorted(own["time"], windows["time"], "right")
        faded = np.logaddexp.accumulate((own["time"] - own["time"][0]) / SECOND / r.RECENT_S)
        count = np.exp(faded[before - 1] - (windows["time"] - own["time"][0]) / SECOND / r.RECENT_S)
        is_ordinary &= ~is_hit | (before == 0)
        is_flood |= is_hit & (before > 0) & (count >= np.maximum(0.5 * loads(windows), FEWEST))
    is_flood &= loads(windows) >= FEWEST
    if scene.flood == "slow_connections":  # until they are held, they are any client's
        is_flood &= windows["recent"][:, r.HELD] >= FEWEST / 2
    elif is_flood.any():  # the detector is to see a flood begin; its incident follows the rest
        is_flood &= windows["time"] < windows["time"][is_flood][0] + _ONSET
    return Example(windows, is_flood, is_ordinary, scene.flood, scene.ordinary)


def rows(some, earlier=None):
    """As many windows of a long scene as of a short one, and more of those that `earlier` fears."""
    random, windows, labels = np.random.default_rng(0), [], []
    for example in some:
        for label, is_own in enumerate((example.is_ordinary, example.is_flood)):
            if is_own.any():
                count = _WINDOWS_A_SCENE // (1 + label)
                windows.append(random.choice(example.windows[is_own], count))
                labels += [label] * count
        ordinary = example.windows[example.is_ordinary]
        if earlier and len(feared := ordinary[earlier(ordinary) > 0]):
            windows.append(random.choice(feared, _WINDOWS_A_SCENE))
            labels += [0] * _WINDOWS_A_SCENE
    return np.concatenate(windows), np.array(labels)


def peaks(score, some):
    """The highest score of each ordinary scene, and of each flood."""
    highest = [
        np.max(score(each.windows)[~each.is_ordinary if each.flood else slice(None)], initial=0)
        for each in some
    ]
    has_flood = np.array([bool(each.flood) for each in some])
    return np.array(highest)[~has_flood], np.array(highest)[has_flood]


def threshold_for(score, validation):
    return float(np.quantile(peaks(score, validation)[0], 1 - FALSE_ALARMS, method="higher"))


def build(training, validation):
    """One false window is a false incident, so a second ELM learns from the first one's."""
    elm = _fit(training, validation, Detector(_fit(training, validation), 0.1))
    return Detector(elm, threshold_for(Detector(elm, 0), validation))


def _fit(training, validation, earlier=None):
    (first, first_labels), (second, second_labels) = rows(training, earlier), rows(validation)
    features = window_matrix(np.concatenate([first, second]))
    labels = np.concatenate([first_labels, second_labels])
    is_validation = np.arange(len(labels)) >= len(first)
    return fit_elm(
        Config().updated(SETTINGS).elm, features, labels, is_validation, 0, Runtime()
    ).elm


if __name__ == "__main__":
    validation = list(examples(VALIDATION))
    detector = build(list(examples(TRAINING)), validation)
    WEIGHTS.write_bytes(detector.to_bytes())
    alarms, found = (np.mean(highest > 0) for highest in peaks(detector, validation))
    print(f"Threshold {detector.threshold:.4f}: {found:.1%} of floods, {alarms:.1%} false alarms")
