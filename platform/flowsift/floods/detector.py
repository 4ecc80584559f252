"""The ELM that judges each window. `scripts/build_detector.py` makes the one that is shipped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from flowsift.capture.targets import records as r
from flowsift.capture.targets.features import NAMES, window_matrix
from flowsift.io.checkpoints import Checkpoint
from flowsift.models.flows.network import Elm

WEIGHTS = Path(__file__).with_name("detector.safetensors")
FEWEST = 80  # recent packets, before which nobody could tell a flood from a burst
_FEWEST_IN_FEW_FLOWS = 1000  # since any one flow may send a burst of some hundreds
_HEADROOM = 2  # over the most that a quiet capture showed
Judge = Callable[[np.ndarray], np.ndarray]  # gives windows a confidence, which is 0 without a flood


@dataclass(frozen=True)
class Detector:
    elm: Elm
    threshold: float  # on the probability of a flood
    usual: dict[tuple[int, int], float] = field(default_factory=dict)  # by target and kind

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        confidence = self.elm.probabilities(window_matrix(windows))[:, 1]
        confidence = np.where((confidence > self.threshold) & is_telling(windows), confidence, 0)
        if self.usual:
            usual = np.array([self.usual.get(key, 0) for key in _keys(windows)])
            confidence[loads(windows) <= _HEADROOM * usual] = 0
        return confidence

    def fitted(self, quiet: Iterable[np.ndarray]) -> "Detector":
        """One that takes whatever looks like a flood in these windows for that target's habit."""
        usual = dict(self.usual)
        for windows in quiet:
            alarms = windows[self(windows) > 0]
            for key, load in zip(_keys(alarms), loads(alarms).tolist(), strict=True):
                usual[key] = max(usual.get(key, 0), load)
        return replace(self, usual=usual)

    def to_bytes(self) -> bytes:
        facts = {"threshold": self.threshold, "features": NAMES}
        return Checkpoint(self.elm.arrays(), facts).to_bytes()


@cache
def shipped() -> Detector:
    stored = Checkpoint.from_bytes(WEIGHTS.read_bytes())
    if tuple(stored.metadata["features"]) != NAMES:
        raise RuntimeError("the features have changed: run scripts/build_detector.py")
    elm = Elm(**stored.arrays, logarithm=True, sigmoid=False, wave=0)
    return Detector(elm, stored.metadata["threshold"])


def loads(windows: np.ndarray) -> np.ndarray:
    return windows["recent"][:, r.PACKETS] + windows["recent"][:, r.HELD]


def is_telling(windows: np.ndarray) -> np.ndarray:
    """Whether a window holds enough to raise an alarm by."""
    breadth = windows["recent"][:, [r.FLOWS, r.SOURCES, r.HELD]].sum(axis=1)
    return loads(windows) >= np.where(breadth >= FEWEST / 2, FEWEST, _FEWEST_IN_FEW_FLOWS)


def _keys(windows: np.ndarray) -> Iterable[tuple[int, int]]:
    return zip(windows["target"].tolist(), windows["kind"].tolist(), strict=True)
