"""Remembers which tokens each class has shown, as a Bloom filter."""

from dataclasses import dataclass, replace

import numpy as np

from flowsift.compute.kernels import kernel, mix, wide
from flowsift.data.masks.rare import without_rare_fragments
from flowsift.data.sessions.views import Sessions
from flowsift.experts.bag import Tokens
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.server_name import name_tokens
from flowsift.experts.sizes import opening_tokens, size_tokens

_BITS_A_TOKEN, _MOST_BITS = 64, 1 << 26
_MOST_PAYLOADS = 20_000


_STEPS = np.array([0, 3])[:, None, None]
SESSION_SIGNS = 4 + 5 * len(_STEPS)
_LOOSE = 1 << 32  # marks a token that was followed by a rare one


@dataclass
class Views:
    """The tokens of some sessions."""

    payload: Tokens
    others: list[Tokens]
    is_common: np.ndarray | None = None  # of each token of the payloads

    @classmethod
    def of(cls, sessions: Sessions) -> "Views":
        rows = _plain_rows(sessions)
        others = [
            name_tokens(_with_level_digits(sessions)),
            size_tokens(sessions),
            opening_tokens(sessions, server_alone=False),
            opening_tokens(sessions, server_alone=True),
        ]
        return cls(_spread(byte_tokens(sessions[rows]), rows, len(sessions)), others)

    @classmethod
    def to_remember(cls, sessions: Sessions) -> "Views":
        """A token that touches a fragment which few rows hold would confirm a secret."""
        rows = _plain_rows(sessions)
        rows = rows[:: len(rows) // _MOST_PAYLOADS + 1]
        some = sessions[rows]
        blanked = replace(some, payload=without_rare_fragments(some.payload))
        own, allowed = (
            np.repeat(np.arange(len(rows)), np.diff(starts)) << 32 | tokens[: starts[-1]]
            for tokens, starts in map(byte_tokens, (some, blanked))
        )
        views = cls.of(sessions.with_payloads(np.isin(np.arange(len(sessions)), rows)))
        return replace(views, is_common=np.isin(own, allowed))


def remember(views: Views, labels: np.ndarray) -> np.ndarray:
    """A bit for each pair of a token and a class. Rows with the label -1 are left out."""
    bits = np.zeros(_MOST_BITS // 8, np.uint8)
    assert views.is_common is not None, "they come from `to_remember`"
    _mark(*views.payload, views.is_common, labels, bits)
    for tokens, starts in views.others:
        _mark(tokens, starts, np.ones(starts[-1], bool), labels, bits)
    while len(bits) > 1024 and 4 * len(bits) >= _BITS_A_TOKEN * np.bitwise_count(bits).sum():
        bits = bits[: len(bits) // 2] | bits[len(bits) // 2 :]
    return bits


def signs(bits: np.ndarray, views: Views, labels: np.ndarray) -> np.ndarray:
    """Rows × signs, each growing as a row has more that its class never showed."""
    counts = np.empty((1 + len(views.others), len(labels)), np.float32)
    _count_breaks(*views.payload, labels, bits, counts[0])
    for (tokens, starts), own in zip(views.others, counts[1:], strict=True):
        _count_unmarked(tokens, starts, labels, bits, own)
    totals = np.maximum([np.diff(starts) for _, starts in views.others], 1)
    return np.concatenate([counts[1:] / totals, *(counts > _STEPS)], dtype=np.float32).T


def _plain_rows(sessions: Sessions) -> np.ndarray:
    """The bytes of TLS are left out, since they tell its library and not the application."""
    is_tls = (sessions.payload[:, 0] - np.uint8(20) < 4) & (sessions.payload[:, 1] == 3)
    return np.flatnonzero((sessions.length > 0) & ~is_tls)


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
def _has(token: int, label: int, bits: np.ndarray) -> bool:
    place, bit = _bit(token, label, bits)
    return bits[np.uint64(place)] & bit != 0


@kernel
def _mark(
    tokens: np.ndarray,
    starts: np.ndarray,
    is_common: np.ndarray,
    labels: np.ndarray,
    bits: np.ndarray,
) -> None:
    for row in range(len(labels)):
        for at in range(starts[row], starts[row + 1] if labels[row] >= 0 else 0):
            if is_common[at] or (at > starts[row] and is_common[at - 1]):
                token = wide(tokens[at]) if is_common[at] else tokens[at - 1] | _LOOSE
                place, bit = _bit(token, labels[row], bits)
                bits[place] |= bit


@kernel
def _count_unmarked(
    tokens: np.ndarray, starts: np.ndarray, labels: np.ndarray, bits: np.ndarray, counts: np.ndarray
) -> None:
    for row in range(len(labels)):
        count = 0
        for at in range(starts[row], starts[row + 1]):
            count += not _has(wide(tokens[at]), labels[row], bits)
        counts[row] = count


@kernel
def _count_breaks(
    tokens: np.ndarray, starts: np.ndarray, labels: np.ndarray, bits: np.ndarray, counts: np.ndarray
) -> None:
    """The places where known bytes go on in a new way, though in training they never varied."""
    for row in range(len(labels)):
        count, run, label = 0, 0, labels[row]
        for at in range(starts[row], starts[row + 1]):
            is_known = _has(wide(tokens[at]), label, bits)
            if run > 1 and not is_known:  # one known token may be a collision in the filter
                count += not _has(tokens[at - 1] | _LOOSE, label, bits)
            run = (run + 1) * is_known
        counts[row] = count
