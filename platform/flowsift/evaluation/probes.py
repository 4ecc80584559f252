"""For each kind of row, a quick model and the single inputs that the audit tries."""

from abc import ABC, abstractmethod

import numpy as np

from flowsift.capture.containers import is_capture
from flowsift.compute.arrow import to_numpy
from flowsift.config import Config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.sessions.views import Sessions
from flowsift.experts.base import FittedExpert
from flowsift.experts.registry import create

# Where a row that is the start of a pcap file keeps what identifies its recording.
_PCAP_FIELDS = {
    range(20, 24): "the capture's link type",
    range(24, 32): "the first packet's time",
    range(40, 52): "the first packet's MAC addresses (or IP header)",
    range(52, 80): "the first packet's IP addresses and ports",
}
BINS = 256


class Probe(ABC):
    description: str

    @abstractmethod
    def predict(self, data: LabelledRows, held: np.ndarray, config: Config) -> np.ndarray:
        """The held rows' classes, as learned from the others."""

    @abstractmethod
    def single_inputs(self, data: LabelledRows, config: Config) -> dict[str, np.ndarray]:
        """By name, each as whole numbers below `BINS`."""

    def accuracy(self, data: LabelledRows, held: np.ndarray, config: Config) -> float:
        return float((self.predict(data, held, config) == data.labels[held]).mean())


class SessionProbe(Probe):
    description = "a linear model on bytes, sizes and name"

    def predict(self, data: LabelledRows, held: np.ndarray, config: Config) -> np.ndarray:
        sessions, scores = Sessions.from_table(data.table, config.mask, heads=False), np.float32(0)
        for name in ("ngrams", "sizes", "name"):
            expert = create(name, len(data.classes), {"epochs": 4})
            assert isinstance(expert, FittedExpert)
            expert.state = expert.fit(sessions[~held], data.labels[~held], config.seed)
            scores = scores + expert.scores(sessions[held])
        return np.argmax(scores, axis=1)

    def single_inputs(self, data: LabelledRows, config: Config) -> dict[str, np.ndarray]:
        payload = Sessions.from_table(data.table, config.mask, heads=False).payload
        fields = _PCAP_FIELDS if are_pcap_files(data) else {}
        notes = {place: f" ({field})" for span, field in fields.items() for place in span}
        columns = enumerate(np.ascontiguousarray(payload.T))
        return {f"byte {place}{notes.get(place, '')}": values for place, values in columns}


class FlowProbe(Probe):
    description = "a decision tree"

    def predict(self, data: LabelledRows, held: np.ndarray, config: Config) -> np.ndarray:
        from sklearn.tree import DecisionTreeClassifier

        rows = np.nan_to_num(data.schema.peer_features(data.table, config.mask))
        tree = DecisionTreeClassifier(max_features=0.3, random_state=config.seed)
        return tree.fit(rows[~held], data.labels[~held]).predict(rows[held])

    def single_inputs(self, data: LabelledRows, config: Config) -> dict[str, np.ndarray]:
        shares = np.linspace(0, 1, BINS)[1:]
        return {
            f"column {name}": np.searchsorted(np.quantile(values, shares, method="lower"), values)
            for name, values in data.schema.drift_features(data.table).items()
        }


PROBES = {"sessions": SessionProbe(), "flows": FlowProbe()}


def are_pcap_files(data: LabelledRows) -> bool:
    starts = to_numpy(data.table["payload"])[:: len(data) // 500 + 1, :8]
    return bool(np.mean([is_capture(row.tobytes()) for row in starts]) > 0.5)
