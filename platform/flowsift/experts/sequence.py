"""A convolutional network on the sequence of packet sizes and gaps. It predicts without torch."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from flowsift.capture.segments import SIZED_PACKETS
from flowsift.compute.kernels import dense, fused_kernel, kernel, wide
from flowsift.config import setting
from flowsift.experts import NetworkExpert, Sessions, Settings, register
from flowsift.experts.base import Schedule

if TYPE_CHECKING:
    from torch import nn

# A packet's tokens: its size at three scales, its gap, its place, and at the end of a burst that
# burst's size at two scales. Each has a range of values for each direction.
_RANGES = np.array([1501, 188, 48, 48, SIZED_PACKETS, 4096, 160])
_OFFSETS = 2 + np.r_[0, np.cumsum(2 * _RANGES)]  # token 0 is padding, and even ones the client's
TOKENS, VOCABULARY = len(_RANGES), int(_OFFSETS[-1])
EXACT_TOKENS = (0, 5)
WIDTH, CHANNELS, HIDDEN, TAPS = 48, 96, 256, 3


class SequenceOptions(Settings):
    min_rows: int = setting(20_000, "With fewer rows that have sizes, it sits out.", ge=0)
    epochs: int = setting(8, "Passes over the rows, unless `ensemble.epochs` is less.", ge=1)
    rate: float = setting(0.005, "AdamW's largest step size.", gt=0)
    decay: float = setting(0.2, "AdamW's weight decay.", ge=0)


@register("sequence")
class SequenceNetwork(NetworkExpert):
    Options = SequenceOptions
    reads = "sizes"
    cost_us = 8.0

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.options.epochs, self.options.rate, self.options.decay)

    def is_worth_fitting(self, sessions: Sessions) -> bool:
        return bool(np.count_nonzero(sessions.sizes[:, 0]) >= self.options.min_rows)

    def inputs(self, sessions: Sessions) -> np.ndarray:
        tokens = np.zeros((len(sessions), SIZED_PACKETS, TOKENS), np.int16)
        _tokenize(sessions.sizes, sessions.gaps, tokens)
        return tokens

    def build(self) -> "nn.Module":
        from flowsift.experts.layers import PacketConvolution

        shape = VOCABULARY, WIDTH, CHANNELS, HIDDEN, self.n_classes
        return PacketConvolution(*shape, exact_tokens=EXACT_TOKENS)

    def scores(self, sessions: Sessions) -> np.ndarray:
        scores = np.empty((len(sessions), self.n_classes), np.float32)
        sizes = (SIZED_PACKETS + TAPS) * CHANNELS, 2 * CHANNELS, HIDDEN
        work = tuple(np.empty(size, np.float32) for size in sizes)
        _forward(self.inputs(sessions), self._layers, work, scores)
        return scores

    @cached_property
    def _layers(self) -> tuple[np.ndarray, ...]:
        """The convolution is linear in the embeddings, so each token's taps are looked up."""
        state = self.state
        taps = state["convolution.weight"].reshape(CHANNELS, TAPS, WIDTH)[:, ::-1]
        table = state["embedding.weight"].reshape(VOCABULARY, WIDTH) @ taps.T.reshape(WIDTH, -1)
        hidden = np.c_[state["hidden.weight"], state["hidden.bias"]].reshape(
            HIDDEN, 2 * CHANNELS + 1
        )
        output = np.c_[state["output.weight"], state["output.bias"]].reshape(
            self.n_classes, HIDDEN + 1
        )
        layers = table, state["convolution.bias"].reshape(1, CHANNELS), hidden.T, output.T
        return tuple(np.array(layer, np.float32, order="C") for layer in layers)


@kernel
def _tokenize(sizes: np.ndarray, gaps: np.ndarray, tokens: np.ndarray) -> None:
    for row in range(len(sizes)):
        burst = 0
        for place in range(SIZED_PACKETS):
            size = wide(sizes[row, place])
            if size == 0:
                break
            burst, bounded = burst + abs(size), min(abs(size), 1500)
            is_last = place + 1 == SIZED_PACKETS or size * sizes[row, place + 1] <= 0
            values = (
                bounded,
                bounded // 8,
                (bounded + 16) // 32,
                min(wide(2 * np.log2(1 + 1e4 * max(gaps[row, place], 0))), 47),
                place,
                burst % 4096 if is_last else 0,
                min(wide(8 * np.log2(1 + burst)), 159) if is_last else 0,
            )
            for kind in range(TOKENS):
                tokens[row, place, kind] = _OFFSETS[kind] + 2 * values[kind] + (size < 0)
            burst *= not is_last


@fused_kernel
def _forward(
    tokens: np.ndarray,
    layers: tuple[np.ndarray, ...],
    work: tuple[np.ndarray, ...],
    scores: np.ndarray,
) -> None:
    (table, bias, hidden, output), (sums, pooled, units) = layers, work
    for row in range(len(tokens)):
        sums[:], pooled[:], count = 0, 0, 0
        while count < SIZED_PACKETS and tokens[row, count, 0]:
            own, around = tokens[row, count], sums[count * CHANNELS :]
            a, b, c, d = table[own[0]], table[own[1]], table[own[2]], table[own[3]]
            e, f, g = table[own[4]], table[own[5]], table[own[6]]
            for at in range(TAPS * CHANNELS):
                around[at] += (a[at] + b[at]) + (c[at] + d[at]) + (e[at] + f[at]) + g[at]
            count += 1
        share = np.float32(1 / np.sqrt(max(count, 1)))
        for place in range(1, count + 1):
            values = sums[place * CHANNELS :]
            for channel in range(CHANNELS):
                value = max(values[channel] + bias[0, channel], np.float32(0))
                pooled[channel] = max(pooled[channel], value)
                pooled[CHANNELS + channel] += share * value
        mean, spread = pooled.sum() / np.float32(len(pooled)), np.float32(0)
        for value in pooled:
            spread += (value - mean) ** 2
        factor = np.float32(1 / np.sqrt(spread / len(pooled) + 1e-5))
        for channel in range(len(pooled)):
            pooled[channel] = (pooled[channel] - mean) * factor
        dense(pooled, hidden, units)
        for unit in range(HIDDEN):
            units[unit] = max(units[unit], np.float32(0))
        dense(units, output, scores[row])
