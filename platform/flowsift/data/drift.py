"""Whether new rows are distributed as the training rows were (population stability index)."""

import numpy as np

Profile = dict[str, dict[str, list[float]]]  # by feature: the edges of its bins, and their counts
SHIFTED_ABOVE = 0.25  # the customary limit
_SAMPLE = 20_000


def profile(features: dict[str, np.ndarray]) -> Profile:
    described = {}
    for name, values in features.items():
        values = values[:: len(values) // _SAMPLE + 1]
        edges = np.unique(np.quantile(values, np.linspace(0.1, 0.9, 9), method="lower"))
        described[name] = {"edges": edges.tolist(), "counts": _counts(edges, values).tolist()}
    return described


class Drift:
    def __init__(self, training: Profile) -> None:
        self._training = training
        self._counts: dict[str, np.ndarray] = {}

    def add(self, features: dict[str, np.ndarray]) -> None:
        for name, values in features.items():
            self._counts[name] = self._counts.get(name, 0) + _counts(
                np.array(self._training[name]["edges"]), values
            )

    def summary(self) -> dict[str, object]:
        indices = {}
        for name, counts in self._counts.items():
            before = np.array(self._training[name]["counts"])
            old, new = ((each + 0.5) / (each + 0.5).sum() for each in (before, counts))
            # Less what chance alone gives samples of these sizes.
            chance = (len(counts) - 1) * (1 / before.sum() + 1 / counts.sum())
            indices[name] = round(
                max(float(((new - old) * np.log(new / old)).sum()) - chance, 0), 3
            )
        ranked = sorted(indices.items(), key=lambda item: -item[1])
        shifted = {name: index for name, index in ranked if index > SHIFTED_ABOVE}
        return {"drifted": bool(shifted), "features": len(indices), "shifted": shifted}


def _counts(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
