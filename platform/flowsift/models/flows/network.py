"""A trained ELM. Matrices are features × rows, as Arrow's columns lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flowsift.compute.kernels import fused_kernel, kernel
from flowsift.compute.threads import in_parallel

# Columns of a scaling: the range that values are clipped to, then value × factor + shift.
LOW, HIGH, FACTOR, SHIFT = range(4)
_TILE = 256  # rows whose layers fit the first-level cache
ROWS_AT_ONCE = 64 * _TILE  # for one thread


def fit_scaling(features: np.ndarray, logarithm: bool) -> np.ndarray:
    scaling = np.zeros((len(features), 4), np.float32)
    for row, values in zip(scaling, features, strict=True):
        finite = values[np.isfinite(values)]
        if len(finite):
            row[:] = finite.min(), finite.max(), 1, 0
            plain = scale(finite[None], row[None], logarithm)[0].astype(np.float64)
            centre, spread = (
                (plain.mean(), plain.std()) if logarithm else (plain.min(), np.ptp(plain))
            )
            row[FACTOR:] = (1 / spread, -centre / spread) if spread > 1e-30 else (0, 0)
    return scaling


def identity_scaling(features: int) -> np.ndarray:
    return np.tile(np.array([-np.inf, np.inf, 1, 0], np.float32), (features, 1))


def scale(features: np.ndarray, scaling: np.ndarray, logarithm: bool) -> np.ndarray:
    """Scaled features. Infinities become the range's ends, and missing values 0."""
    scaled = np.empty(features.shape, np.float32)
    features = np.require(features, np.float32, ["C", "W"])
    _scale(features, 0, features.shape[1], scaling, logarithm, scaled)
    return scaled


def layer_inputs(scaled: np.ndarray, wave: float) -> np.ndarray:
    """What the hidden layer reads, a row for each flow: the features, their waves, and a 1."""
    inputs = np.ones((_width(len(scaled), wave) + 1, scaled.shape[1]), np.float32)
    inputs[: len(scaled)] = scaled
    _add_waves(inputs, len(scaled), scaled.shape[1], float(wave))
    return np.ascontiguousarray(inputs.T)


def _width(features: int, wave: float) -> int:
    return 2 * features if wave else features


@dataclass(frozen=True)
class Elm:
    scaling: np.ndarray
    hidden: np.ndarray  # units × (inputs + 1), the bias last
    output: np.ndarray  # classes × (units + 1): calibrated logits
    logarithm: bool
    sigmoid: bool
    wave: float  # the period of each scaled feature's triangle wave, or 0 for none

    def __post_init__(self) -> None:
        fitting = (_width(len(self.scaling), self.wave) + 1, len(self.hidden) + 1, 4)
        if (self.hidden.shape[1], self.output.shape[1], self.scaling.shape[1]) != fitting:
            raise ValueError("the layers do not fit each other")

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self._forward(features, normalise=False)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self._forward(features, normalise=True)

    def scale(self, features: np.ndarray) -> np.ndarray:
        return scale(features, self.scaling, self.logarithm)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"scaling": self.scaling, "hidden": self.hidden, "output": self.output}

    @cached_property
    def _layers(self) -> tuple[np.ndarray, np.ndarray]:
        inputs, units = _in_fours(self.hidden.shape[1] - 1), _in_fours(len(self.hidden))
        return _padded(self.hidden, units, inputs), _padded(
            self.output, _in_fours(len(self.output)), units
        )

    def _forward(self, features: np.ndarray, normalise: bool) -> np.ndarray:
        features = np.require(features, np.float32, ["C", "W"])
        if len(features) != len(self.scaling):
            raise ValueError(f"{len(features)} features for a model of {len(self.scaling)}")
        result = np.empty((len(self.output), features.shape[1]), np.float32)
        hidden, output = self._layers
        heights = hidden.shape[1] - 1, len(hidden), len(output)

        def run(rows: slice) -> None:
            tiles = tuple(
                np.zeros((height, min(_TILE, len(result.T))), np.float32) for height in heights
            )
            layers = self.scaling, hidden, output, tiles
            options = self.logarithm, self.sigmoid, float(self.wave), normalise
            _forward(features, rows.start, rows.stop, *layers, *options, result)

        in_parallel(run, features.shape[1], ROWS_AT_ONCE)
        return result.T


def _in_fours(count: int) -> int:
    return count + 3 & ~3


def _padded(layer: np.ndarray, outputs: int, inputs: int) -> np.ndarray:
    padded = np.zeros((outputs, inputs + 1), np.float32)
    padded[: len(layer), : layer.shape[1] - 1] = layer[:, :-1]
    padded[: len(layer), -1] = layer[:, -1]
    return padded


@kernel
def _log2(value: Any) -> Any:
    """Within 0.008 of the logarithm, rising throughout, and unlike `log2` it is vectorised."""
    bits = np.float32(value).view(np.int32)
    fraction = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2.0**-23)
    return np.float32(np.int32((bits >> 23) - 127)) + fraction * (
        np.float32(1.3466) - np.float32(0.3466) * fraction
    )


@kernel
def _exp(value: Any) -> Any:
    """Within a millionth of the exponential, and vectorised."""
    power = min(max(value * np.float32(1.442695041), np.float32(-126)), np.float32(126))
    whole = np.floor(power + np.float32(0.5))
    rest, series = (power - whole) * np.float32(0.693147181), np.float32(1)
    for term in (6, 5, 4, 3, 2, 1):
        series = np.float32(1) + series * rest * np.float32(1 / term)
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@kernel
def _scale(
    features: np.ndarray,
    start: int,
    stop: int,
    scaling: np.ndarray,
    logarithm: bool,
    scaled: np.ndarray,
) -> None:
    for feature in range(len(scaling)):
        low, high = scaling[feature, LOW], scaling[feature, HIGH]
        factor, shift = scaling[feature, FACTOR], scaling[feature, SHIFT]
        values, out = features[feature, start:stop], scaled[feature]
        for row in range(len(values)):
            value = min(max(values[row], low), high)
            if logarithm:
                value = np.copysign(_log2(np.float32(1) + abs(value)), value)
            out[row] = value * factor + shift if values[row] == values[row] else np.float32(0)


@kernel
def _add_waves(inputs: np.ndarray, features: int, rows: int, period: float) -> None:
    """A wave lets a few units tell apart values that lie close together, as a tree's cuts do."""
    frequency = np.float32(1 / period)
    for feature in range(features if period else 0):
        values, out = inputs[feature], inputs[features + feature]
        for row in range(rows):
            turns = values[row] * frequency
            out[row] = np.float32(4) * abs(turns - np.rint(turns)) - np.float32(1)


@kernel
def _four(weights: np.ndarray, at: int) -> tuple[Any, Any, Any, Any]:
    return weights[at], weights[at + 1], weights[at + 2], weights[at + 3]


@fused_kernel
def _dense(weights: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, rows: int) -> None:
    """A layer on one tile, four inputs by four outputs at a time, with the weights in registers.

    BLAS is no faster on layers this small, and its sums depend on how rows are batched.
    """
    for unit in range(0, len(outputs), 4):
        p, q, r, s = outputs[unit], outputs[unit + 1], outputs[unit + 2], outputs[unit + 3]
        for each in range(unit, unit + 4):
            for row in range(rows):
                outputs[each, row] = weights[each, len(inputs)]
        for at in range(0, len(inputs), 4):
            a, b, c, d = inputs[at], inputs[at + 1], inputs[at + 2], inputs[at + 3]
            pa, pb, pc, pd = _four(weights[unit], at)
            qa, qb, qc, qd = _four(weights[unit + 1], at)
            ra, rb, rc, rd = _four(weights[unit + 2], at)
            sa, sb, sc, sd = _four(weights[unit + 3], at)
            for row in range(rows):
                w, x, y, z = a[row], b[row], c[row], d[row]
                p[row] = p[row] + pa * w + pb * x + pc * y + pd * z
                q[row] = q[row] + qa * w + qb * x + qc * y + qd * z
                r[row] = r[row] + ra * w + rb * x + rc * y + rd * z
                s[row] = s[row] + sa * w + sb * x + sc * y + sd * z


@kernel
def _softmax(scores: np.ndarray, classes: int, rows: int, spare: np.ndarray) -> None:
    for row in range(rows):
        spare[0, row], spare[1, row] = scores[0, row], 0
    for label in range(1, classes):
        for row in range(rows):
            spare[0, row] = max(spare[0, row], scores[label, row])
    for label in range(classes):
        for row in range(rows):
            scores[label, row] = _exp(scores[label, row] - spare[0, row])
            spare[1, row] += scores[label, row]
    for label in range(classes):
        for row in range(rows):
            scores[label, row] /= spare[1, row]


@kernel
def _forward(
    features: np.ndarray,
    start: int,
    stop: int,
    scaling: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    tiles: tuple[np.ndarray, ...],
    logarithm: bool,
    sigmoid: bool,
    wave: float,
    normalise: bool,
    result: np.ndarray,
) -> None:
    inputs, units, scores = tiles
    for at in range(start, stop, _TILE):
        rows = min(_TILE, stop - at)
        _scale(features, at, at + rows, scaling, logarithm, inputs)
        _add_waves(inputs, len(scaling), rows, wave)
        _dense(hidden, inputs, units, rows)
        for unit in range(len(units)):
            values = units[unit]
            for row in range(rows):
                if sigmoid:
                    values[row] = np.float32(1) / (np.float32(1) + _exp(-values[row]))
                else:
                    values[row] = max(values[row], np.float32(0))
        _dense(output, units, scores, rows)
        if normalise:
            _softmax(scores, len(result), rows, units)
        for label in range(len(result)):
            out = result[label, at : at + rows]
            for row in range(rows):
                out[row] = scores[label, row]
