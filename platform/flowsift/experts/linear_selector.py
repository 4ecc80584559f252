"""The default selector: a linear network on a few features that cost almost nothing to find."""

from typing import TYPE_CHECKING

import numpy as np

from flowsift.compute.kernels import kernel, mix
from flowsift.experts import NetworkExpert, Sessions, register

if TYPE_CHECKING:
    from torch import nn

FEATURE_NAMES = (
    "its record on all sessions",
    "its protocol and whether it names a server",
    "its first two bytes",
    "the kinds of byte that it opens with",
    "how many payload bytes it has",
    "how many packets it has",
    "how sure the first expert is",
)
_OWN_FEATURES = 6  # those that need no expert
_BUCKETS, _DOUBT_STEPS = 4096, 12


@register("glance")
class LinearSelector(NetworkExpert):
    reads = "nothing"
    cost_us = 0.1

    @property
    def buckets(self) -> int:
        return _BUCKETS

    def inputs(self, sessions: Sessions, doubt: np.ndarray | None = None) -> np.ndarray:
        buckets = np.empty((len(sessions), _OWN_FEATURES), np.int64)
        views = sessions.payload, sessions.length, sessions.sizes, sessions.names, sessions.protocol
        _describe(*views, buckets)
        return buckets

    def build(self) -> "nn.Module":
        from torch import nn, zeros

        return nn.EmbeddingBag.from_pretrained(
            zeros(self.buckets, self.n_classes), freeze=False, mode="sum"
        )

    def scores(self, sessions: Sessions) -> np.ndarray:
        return self.votes(sessions).sum(axis=0)  # without torch, which takes a second to import

    def votes(self, sessions: Sessions, doubt: np.ndarray | None = None) -> np.ndarray:
        """What each feature adds to the scores: buckets × rows × outputs."""
        return self.state["weight"].take(self.inputs(sessions, doubt).T, axis=0)


@register("cascade")
class CascadeSelector(LinearSelector):
    """It also sees how sure the first expert is, so that easy rows need no other."""

    def inputs(self, sessions: Sessions, doubt: np.ndarray | None = None) -> np.ndarray:
        """`doubt` is 1 less that expert's highest probability."""
        halvings = -np.log2(np.ones(len(sessions)) if doubt is None else doubt.clip(1e-9))
        steps = np.minimum(halvings, _DOUBT_STEPS - 1).astype(np.int64)
        return np.c_[super().inputs(sessions), _BUCKETS + steps]

    @property
    def buckets(self) -> int:
        return _BUCKETS + _DOUBT_STEPS


@kernel
def _describe(
    payload: np.ndarray,
    lengths: np.ndarray,
    sizes: np.ndarray,
    names: np.ndarray,
    protocols: np.ndarray,
    buckets: np.ndarray,
) -> None:
    for row in range(len(payload)):
        data, zeros, high, packets = payload[row], 0, 0, 0
        for place in range(min(lengths[row], 24)):
            zeros += data[place] == 0
            high += data[place] > 127
        for size in sizes[row]:
            packets += size != 0
        named = names[row, 0] != 0
        values = (
            0,
            2 * np.int64(protocols[row]) + named,
            np.int64(data[0]) << 8 | data[1],
            np.int64(min(zeros, 3) << 4 | min((high + 3) // 4, 3)),
            np.int64(2 * np.log2(1 + lengths[row])),
            np.int64(np.log2(1 + packets)),
        )
        for feature in range(_OWN_FEATURES):
            buckets[row, feature] = mix(mix(1, feature), values[feature]) >> 32 & _BUCKETS - 1
