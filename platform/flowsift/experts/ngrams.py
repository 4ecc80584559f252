"""A linear model on the payload's 4-grams and its first bytes by position."""

from dataclasses import replace
from typing import Self

import numpy as np

from flowsift.capture.segments import PAYLOAD_BYTES
from flowsift.capture.tls import (
    HELLO_BODY,
    hello_fields,
    is_grease,
    record_end,
    starts_client_hello,
)
from flowsift.compute.kernels import be16, be32, kernel, mix, wide
from flowsift.config import setting
from flowsift.data.masks.rare import FEWEST_SESSIONS
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, BagOptions, Tokens, token, token_buffers
from flowsift.experts.base import State

_POSITIONED = 32
_ONE_IN = 2  # neighbouring 4-grams say much the same, so only those with some hashes are kept
_SKIPPED = 1 << 24  # a hash that is not


def byte_tokens(sessions: Sessions) -> Tokens:
    tokens = token_buffers(len(sessions), PAYLOAD_BYTES + _POSITIONED)
    _tokenize(sessions.payload, sessions.length, *tokens)
    return tokens


class NgramOptions(BagOptions):
    min_rows: int = setting(
        FEWEST_SESSIONS,
        "Rows that must hold a token for it to get weights. With fewer, a model may keep secrets.",
        ge=1,
    )


@register("ngrams")
class Ngrams(BagExpert):
    """The hello of a TLS library that training never saw misleads, so it is blanked."""

    Options = NgramOptions
    cost_us = 2.3

    def tokens(self, sessions: Sessions) -> Tokens:
        return byte_tokens(sessions)

    def for_fold(self) -> Self:
        """With part of the rows, half as many holders give about the same vocabulary."""
        fewer = {"min_rows": -(-self.options.min_rows // 2)}
        return type(self)(self.n_classes, self.options.model_copy(update=fewer))

    def with_copies(
        self, sessions: Sessions, labels: np.ndarray, seed: int
    ) -> tuple[Sessions, np.ndarray]:
        rows = np.r_[np.arange(len(labels)), np.flatnonzero(tls_libraries(sessions))]
        more = sessions[rows]
        _blank_hellos(more.payload, np.arange(len(labels), len(rows)))
        return more, labels[rows]

    def fit(self, sessions: Sessions, labels: np.ndarray, seed: int) -> State:
        state, libraries = super().fit(sessions, labels, seed), tls_libraries(sessions)
        return (state | {"libraries": np.unique(libraries)}) if libraries.any() else state

    def scores(self, sessions: Sessions) -> np.ndarray:
        if "libraries" in self.state:
            libraries = tls_libraries(sessions)
            rows = np.flatnonzero((libraries != 0) & ~np.isin(libraries, self.state["libraries"]))
            if len(rows):
                sessions = replace(sessions, payload=sessions.payload.copy())
                _blank_hellos(sessions.payload, rows)
        return super().scores(sessions)


def tls_libraries(sessions: Sessions) -> np.ndarray:
    """A hash of the cipher suites that each row opens by offering, or 0."""
    libraries = np.zeros(len(sessions), np.int64)
    _hash_suites(sessions.payload, sessions.length, libraries)
    return libraries


@kernel
def _hash_suites(payload: np.ndarray, lengths: np.ndarray, libraries: np.ndarray) -> None:
    for row in range(len(payload)):
        data = payload[row]
        if starts_client_hello(data, 0, wide(lengths[row])):
            _, _, suites, after, _ = hello_fields(data, HELLO_BODY, lengths[row], True, False)
            for place in range(suites + 2, min(after, lengths[row]) - 1, 2):
                if not is_grease(be16(data, place)):
                    libraries[row] = mix(libraries[row] + 1, be16(data, place))


@kernel
def _blank_hellos(payload: np.ndarray, rows: np.ndarray) -> None:
    for row in rows:
        for place in range(6, min(record_end(payload[row], wide(0)), PAYLOAD_BYTES)):
            payload[row, place] = 0


@kernel
def _tokenize(
    payload: np.ndarray, lengths: np.ndarray, tokens: np.ndarray, starts: np.ndarray
) -> None:
    at = np.uint64(0)
    for row in range(len(payload)):
        data, length = payload[row], lengths[row]
        for place in range(min(length, _POSITIONED)):
            tokens[at] = token(1, place << 8 | data[place])
            at += np.uint64(1)
        tokens[at] = token(2, length)
        at += np.uint64(1)
        # Hashing is a loop of its own, so that it is vectorised.
        grams = tokens[at : at + np.uint64(max(length - 3, 0))]
        for place in range(len(grams)):
            gram = be32(data, place)
            grams[place] = token(3, gram) if gram else _SKIPPED
        for hashed in grams:
            tokens[at] = hashed
            at += np.uint64((hashed >> 24) % _ONE_IN == 0)
        starts[row + 1] = at
