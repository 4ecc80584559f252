"""A linear model on a bag of packet and burst sizes, which survive a change of TLS library."""

from dataclasses import replace

import numpy as np

from flowsift.capture.segments import SIZED_PACKETS
from flowsift.compute.kernels import kernel, mix, wide
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, Tokens, token, token_buffers

_STEPS = (1, 8, 64)  # each size is rounded to each of these
_PLACED_BURSTS, _PLACED_GAPS, _CHAINED_BURSTS = 10, 5, 4
_MOST_SIZES = 2 * len(_STEPS) * SIZED_PACKETS
_MOST_SHAPES = 2 * _PLACED_BURSTS + SIZED_PACKETS + _PLACED_GAPS + 2
WITHOUT_OPENINGS = "without_openings"  # marks the state of a model before format 4
_COPIES, _JITTER_BYTES = 2, 16


def size_tokens(sessions: Sessions, *, shape: bool = False, openings: bool = False) -> Tokens:
    tokens = token_buffers(len(sessions), _MOST_SIZES + shape * _MOST_SHAPES + 2 * _CHAINED_BURSTS)
    _tokenize(sessions.sizes, sessions.gaps, shape, openings, *tokens)
    return tokens


def opening_tokens(sessions: Sessions, *, server_alone: bool) -> Tokens:
    """One for the first burst, one for the first two, and so on."""
    tokens = token_buffers(len(sessions), _CHAINED_BURSTS)
    _chain(sessions.sizes, int(server_alone), *tokens)
    return tokens


@register("sizes")
class Sizes(BagExpert):
    reads = "sizes"
    cost_us = 0.5
    favours_specific_tokens = True  # or the sizes of a server that apps share drown the rest
    counts_copies = True
    vocabulary_rows = 150_000

    def tokens(self, sessions: Sessions) -> Tokens:
        return size_tokens(sessions, shape=True, openings=WITHOUT_OPENINGS not in self.state)

    def with_copies(
        self, sessions: Sessions, labels: np.ndarray, seed: int
    ) -> tuple[Sessions, np.ndarray]:
        """An upgrade moves the client's sizes by some bytes, so the copies do that."""
        rows = np.tile(np.arange(len(labels)), 1 + _COPIES)
        more = replace(sessions, payload=sessions.payload[:, :0], heads=sessions.heads[:, :0])[rows]
        sizes = more.sizes[len(labels) :]
        is_sent = sizes > 0
        moves = np.random.default_rng(seed).integers(
            -_JITTER_BYTES, _JITTER_BYTES + 1, is_sent.sum()
        )
        sizes[is_sent] = np.maximum(sizes[is_sent] + moves, 1)
        return more, labels[rows]


@kernel
def _add(tokens: np.ndarray, at: int, kind: int, size: int) -> int:
    for step in _STEPS:
        tokens[at] = token(kind, (abs(size) // step << 8 | step) << 1 | (size < 0))
        at += 1
    return at


@kernel
def _add_placed(tokens: np.ndarray, at: int, place: int, size: int) -> int:
    """On two staggered scales, so that near sizes share at least one token."""
    sixths = int(6 * np.log2(abs(size)))  # of a doubling
    for stagger in range(2):
        tokens[at + stagger] = token(9, ((sixths + stagger) // 2 << 8 | place) << 1 | stagger)
    return at + 2


@kernel
def _add_replies(tokens: np.ndarray, at: int, earlier: int, later: int) -> int:
    tokens[at] = token(10, mix(mix(1, earlier), later))
    tokens[at + 1] = token(11, mix(mix(1, earlier // 16), later // 16))
    return at + 2


@kernel
def _tokenize(
    sizes: np.ndarray,
    gaps: np.ndarray,
    shape: bool,
    openings: bool,
    tokens: np.ndarray,
    starts: np.ndarray,
) -> None:
    """The shape is the first bursts and gaps by place, the server's bursts in pairs, and counts."""
    at = 0
    for row in range(len(sizes)):
        burst = bursts = packets = reply = 0
        for place in range(SIZED_PACKETS):
            size = wide(sizes[row, place])
            if size == 0:
                break
            at, burst, packets = _add(tokens, at, 4, size), burst + size, packets + 1
            if shape and 1 <= place <= _PLACED_GAPS:
                halves = int(2 * np.log2(1 + 1000 * max(gaps[row, place], 0)))
                tokens[at] = token(12, halves << 8 | place)
                at += 1
            if place + 1 == SIZED_PACKETS or size * sizes[row, place + 1] <= 0:
                if shape and bursts < _PLACED_BURSTS:
                    at = _add_placed(tokens, at, bursts, burst)
                if shape and burst < 0:
                    if reply:
                        at = _add_replies(tokens, at, reply, -burst)
                    reply = -burst
                at, burst, bursts = _add(tokens, at, 5, burst), 0, bursts + 1
        if shape and packets:
            tokens[at], tokens[at + 1] = token(13, bursts), token(14, packets // 3)
            at += 2
        for server_alone in range(2 * openings):
            at = _add_openings(tokens, at, sizes[row], server_alone)
        starts[row + 1] = at


@kernel
def _add_openings(tokens: np.ndarray, at: int, sizes: np.ndarray, server_alone: int) -> int:
    burst, state, end = 0, 1, at + _CHAINED_BURSTS
    for place in range(SIZED_PACKETS):
        size = wide(sizes[place])
        if size == 0 or at == end:
            break
        burst += size
        if place + 1 == SIZED_PACKETS or size * sizes[place + 1] <= 0:
            if burst < 0 or not server_alone:
                state = mix(state, burst)
                tokens[at], at = token(19 + server_alone, state), at + 1
            burst = 0
    return at


@kernel
def _chain(sizes: np.ndarray, server_alone: int, tokens: np.ndarray, starts: np.ndarray) -> None:
    for row in range(len(sizes)):
        starts[row + 1] = _add_openings(tokens, starts[row], sizes[row], server_alone)
