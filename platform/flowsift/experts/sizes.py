"""A linear model on a bag of packet and burst sizes, which survive a change of TLS library."""

import numpy as np

from flowsift.capture.compiled import kernel, wide
from flowsift.capture.segments import SIZED_PACKETS
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, Tokens, token, token_buffers

_STEPS = (1, 8, 64)  # each size is rounded to each of these


def size_tokens(sessions: Sessions) -> Tokens:
    tokens = token_buffers(len(sessions), 2 * len(_STEPS) * SIZED_PACKETS)
    _tokenize(sessions.sizes, *tokens)
    return tokens


@register("sizes")
class Sizes(BagExpert):
    reads = "sizes"
    cost_us = 0.5

    def tokens(self, sessions: Sessions) -> Tokens:
        return size_tokens(sessions)


@kernel
def _add(tokens: np.ndarray, at: int, kind: int, size: int) -> int:
    for step in _STEPS:
        tokens[at] = token(kind, (abs(size) // step << 8 | step) << 1 | (size < 0))
        at += 1
    return at


@kernel
def _tokenize(sizes: np.ndarray, tokens: np.ndarray, starts: np.ndarray) -> None:
    at = 0
    for row in range(len(sizes)):
        burst = 0
        for place in range(SIZED_PACKETS):
            size = wide(sizes[row, place])
            if size == 0:
                break
            at, burst = _add(tokens, at, 4, size), burst + size
            if place + 1 == SIZED_PACKETS or size * sizes[row, place + 1] <= 0:
                at, burst = _add(tokens, at, 5, burst), 0
        starts[row + 1] = at
