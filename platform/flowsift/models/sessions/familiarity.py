"""Remembers which tokens each class has shown, as a Bloom filter."""

from dataclasses import replace

import numpy as np

from flowsift.compute.kernels import kernel, mix
from flowsift.data.masks.rare import without_rare_fragments
from flowsift.data.sessions.views import Sessions
from flowsift.experts.bag import Tokens
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.server_name import name_tokens
from flowsift.experts.sizes import opening_tokens, size_tokens

_BITS_A_TOKEN, _MOST_BITS = 16, 1 << 26
_MOST_PAYLOADS = 20_000


def view_tokens(sessions: Sessions, *, shareable: bool = False) -> list[Tokens]:
    """The bytes of TLS are left out, since they tell its library and not the application."""
    is_tls = (sessions.payload[:, 0] - np.uint8(20) < 4) & (sessions.payload[:, 1] == 3)
    plain = sessions.with_payloads(~is_tls)
    return [
        _common_tokens(plain) if shareable else _plain_tokens(plain),
        name_tokens(_with_level_digits(sessions)),
        size_tokens(sessions),
        opening_tokens(sessions, server_alone=False),
        opening_tokens(sessions, server_alone=True),
    ]


def remember(views: list[Tokens], labels: np.ndarray) -> np.ndarray:
    """A bit for each pair of a token and a class. Rows with the label -1 are left out."""
    bits = np.zeros(_MOST_BITS // 8, np.uint8)
    for tokens, starts in views:
        _mark(tokens, starts, labels, bits)
    while len(bits) > 1024 and 4 * len(bits) >= _BITS_A_TOKEN * np.bitwise_count(bits).sum():
        bits = bits[: len(bits) // 2] | bits[len(bits) // 2 :]
    return bits


def unseen(bits: np.ndarray, views: list[Tokens], labels: np.ndarray) -> np.ndarray:
    """For each view, the share and the log count of a row's tokens that its class never showed."""
    counts = np.empty((len(views), len(labels)), np.float32)
    for (tokens, starts), own in zip(views, counts, strict=True):
        _count_unmarked(tokens, starts, labels, bits, own)
    totals = np.maximum([np.diff(starts) for _, starts in views], 1)
    return np.r_[counts / totals, np.log1p(counts)].T.astype(np.float32)


def _plain_tokens(sessions: Sessions) -> Tokens:
    rows = np.flatnonzero(sessions.length)
    return _spread(byte_tokens(sessions[rows]), rows, len(sessions))


def _common_tokens(sessions: Sessions) -> Tokens:
    """Without those that touch a fragment which few rows hold, or they would confirm a secret."""
    rows = np.flatnonzero(sessions.length)
    rows = rows[:: len(rows) // _MOST_PAYLOADS + 1]
    some = sessions[rows]
    blanked = replace(some, payload=without_rare_fragments(some.payload))
    own, allowed = (
        np.repeat(np.arange(len(rows)), np.diff(starts)) << 32 | tokens[: starts[-1]]
        for tokens, starts in map(byte_tokens, (some, blanked))
    )
    kept = own[np.isin(own, allowed)]
    starts = np.searchsorted(kept >> 32, np.arange(len(rows) + 1))
    return _spread((kept.astype(np.uint32), starts), rows, len(sessions))


def _spread(tokens: Tokens, rows: np.ndarray, count: int) -> Tokens:
    """The tokens of some rows, among others that have none."""
    return tokens[0], tokens[1][np.searchsorted(rows, np.arange(count + 1))]


def _with_level_digits(sessions: Sessions) -> Sessions:
    """Names that differ only in their digits belong to servers of one service."""
    is_digit = sessions.names - ord("0") < 10
    return replace(sessions, names=np.where(is_digit, np.uint8(ord("0")), sessions.names))


@kernel
def _bit(token: int, label: int, bits: np.ndarray) -> tuple[int, int]:
    hashed = mix(mix(1, label), token) >> 24
    return hashed >> 3 & len(bits) - 1, 1 << (hashed & 7)


@kernel
def _mark(tokens: np.ndarray, starts: np.ndarray, labels: np.ndarray, bits: np.ndarray) -> None:
    for row in range(len(labels)):
        for at in range(starts[row], starts[row + 1] if labels[row] >= 0 else 0):
            place, bit = _bit(tokens[at], labels[row], bits)
            bits[place] |= bit


@kernel
def _count_unmarked(
    tokens: np.ndarray, starts: np.ndarray, labels: np.ndarray, bits: np.ndarray, counts: np.ndarray
) -> None:
    for row in range(len(labels)):
        count = 0
        for at in range(starts[row], starts[row + 1]):
            place, bit = _bit(tokens[at], labels[row], bits)
            count += bits[np.uint64(place)] & bit == 0
        counts[row] = count
