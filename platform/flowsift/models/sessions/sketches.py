"""The `unknown` flag of models up to format 3: how far a session is from stored examples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import intrinsic

from flowsift.compute.kernels import kernel
from flowsift.config import Config
from flowsift.data.sessions.views import Sessions
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.server_name import name_tokens
from flowsift.experts.sizes import size_tokens

BINS, WORDS = 128, 32
PAYLOAD, SIZES, NAME = range(3)
LEAST_DISTANCE = 0.3  # added to each, so that the other factors count between equal sketches
_LACKING_WEIGHT, _EDGE = 3.0, 1.00001
_SCREENED_WORDS, _SCREENED_AT_ONCE = 8, 256


@dataclass
class Sketches:
    hashes: np.ndarray  # uint8, rows × 3 views × BINS: MinHash, with 0 for an empty bin
    grams: np.ndarray  # uint64, rows × WORDS: a bit for each 4-gram of the payload
    is_tls: np.ndarray

    @classmethod
    def of(cls, sessions: Sessions) -> "Sketches":
        hashes = np.zeros((len(sessions), 3, BINS), np.uint8)
        grams, payload = np.zeros((len(sessions), WORDS), np.uint64), byte_tokens(sessions)
        names = name_tokens(sessions, letter_grams=True)
        for view, tokens in enumerate((payload, size_tokens(sessions), names)):
            _min_hash(*tokens, view, hashes, np.empty(BINS, np.uint32))
        _set_bits(*payload, grams)
        hashes[sessions.length == 0, PAYLOAD] = 0
        return cls(hashes, grams, (sessions.payload[:, 0] == 22) & (sessions.payload[:, 1] == 3))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.hashes, self.grams, self.is_tls


@dataclass
class SketchNovelty:
    examples: np.ndarray  # hashes of training sessions, in the order of their classes
    steady: np.ndarray  # each example's steady 4-grams
    reach: np.ndarray  # of each example: shorter, the more other classes crowd it
    starts: np.ndarray  # where each class's examples begin
    name_factor: np.ndarray  # what a wholly different server name multiplies a misfit by
    limits: np.ndarray  # the largest misfit of a known session: by sizes, without a name, or whole
    host_limit: np.ndarray  # the largest score of a known host

    def strangeness(self, sessions: Sessions, labels: np.ndarray, config: Config) -> np.ndarray:
        """The logarithm of each misfit over its limit. It is exact only for hosts."""
        sessions, hidden = (
            sessions.with_payloads(self._known.have_payloads),
            config.mask.server_name,
        )
        limits = self.limits[np.where(sessions.length > 0, 1 if hidden else 2, 0)]
        bound = np.exp(np.float32(config.ensemble.unknown_by == "host"))
        factor, bounds = (
            1.0 if hidden else float(self.name_factor[0]),
            (limits / bound, limits * bound * _EDGE),
        )
        misfits = self._known.least_misfits(
            Sketches.of(sessions), factor, self.starts[labels], *bounds
        )
        ratios = np.divide(misfits, limits, out=np.zeros_like(misfits), where=np.isfinite(limits))
        return np.log(ratios.clip(np.exp(-1.0), np.exp(1.0)))

    @cached_property
    def _known(self) -> "Examples":
        return Examples(self.examples, self.steady, self.reach)


class Examples:
    """Sketches of known sessions, with the steady 4-grams and the reach of each."""

    def __init__(self, hashes: np.ndarray, steady: np.ndarray, reach: np.ndarray) -> None:
        if (hashes.shape, steady.shape) != ((len(reach), 3, BINS), (len(reach), WORDS)):
            raise ValueError("the sketches have the wrong shape")
        self._arrays = hashes, steady, reach
        self._screen = np.ascontiguousarray(steady.T[:_SCREENED_WORDS])
        self._widest_reach = float(reach.max())
        self.have_payloads = bool(hashes[:, PAYLOAD].any())

    def least_misfits(
        self,
        rows: Sketches,
        name_factor: float,
        starts: np.ndarray,
        small_enough: np.ndarray,
        largest: np.ndarray,
    ) -> np.ndarray:
        """Each row's misfit with the example that suits it best, or its `largest` if that is less.

        The search begins at the row's start, and ends once the misfit is small enough. A name
        factor of 1 leaves names out.
        """
        misfits = largest.copy()
        screen = self._screen, self._widest_reach, np.empty(_SCREENED_AT_ONCE, np.uint64)
        _search(rows.arrays(), self._arrays, screen, name_factor, starts, small_enough, misfits)
        return misfits


@kernel
def _min_hash(
    tokens: np.ndarray, starts: np.ndarray, view: int, hashes: np.ndarray, highest: np.ndarray
) -> None:
    """One byte of each bin's extreme token."""
    for row in range(len(hashes)):
        for place in range(BINS):
            highest[place] = 0
        for token in tokens[starts[row] : starts[row + 1]]:
            highest[token % BINS] = max(highest[token % BINS], token)
        for place in range(BINS):
            hashes[row, view, place] = 1 + (highest[place] >> 7) % 255 if highest[place] else 0


@kernel
def _set_bits(tokens: np.ndarray, starts: np.ndarray, grams: np.ndarray) -> None:
    for row in range(len(grams)):
        for token in tokens[starts[row] : starts[row + 1]]:
            grams[row, (token >> 6) % WORDS] |= np.uint64(1) << np.uint64(token & 63)


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@kernel
def _jaccard(first: np.ndarray, second: np.ndarray) -> Any:
    shared = either = np.uint8(0)
    for place in range(BINS):
        shared = np.uint8(shared + ((first[place] == second[place]) & (first[place] != 0)))
        either = np.uint8(either + (first[place] | second[place] != 0))
    return np.float32(shared) / np.float32(either + (either == 0))


@kernel
def _has(view: np.ndarray) -> bool:
    return _jaccard(view, view) > 0


@kernel
def _distance(own: np.ndarray, other: np.ndarray, views: int) -> Any:
    """The mean Jaccard distance of payloads and sizes, of which `own` has `views`."""
    shared = _jaccard(own[PAYLOAD], other[PAYLOAD]) + _jaccard(own[SIZES], other[SIZES])
    return np.float32(1) - shared / np.float32(max(views, 1))


@kernel
def _count_lacking(screen: np.ndarray, first: int, grams: np.ndarray, counts: np.ndarray) -> None:
    """How many screened 4-grams a row lacks, for each example from `first` on."""
    for place in range(len(counts)):
        counts[place] = 0
    for word in range(len(screen)):
        steady, absent = screen[word, first:], ~grams[word]
        for place in range(len(counts)):
            counts[place] += _count_bits(steady[place] & absent)


@kernel
def _search(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    examples: tuple[np.ndarray, np.ndarray, np.ndarray],
    screening: tuple[np.ndarray, float, np.ndarray],
    name_factor: float,
    starts: np.ndarray,
    small_enough: np.ndarray,
    misfits: np.ndarray,
) -> None:
    """The 4-grams that a row lacks rule out most examples, and are quick to count for many."""
    (hashes, grams, is_tls), (known, steady, reach) = rows, examples
    screen, widest_reach, counts = screening
    for row in range(len(hashes)):
        own, best, first, left = hashes[row], misfits[row], starts[row] % len(known), len(known)
        has_payload, has_name = _has(own[PAYLOAD]), _has(own[NAME])
        views = has_payload + _has(own[SIZES])
        may_be_excused = not has_payload or (is_tls[row] and (has_name or name_factor == 1))
        while left and best > small_enough[row]:
            size, most = min(left, len(known) - first, len(counts)), np.inf
            if not may_be_excused:
                _count_lacking(screen, first, grams[row], counts[:size])
                most = (best * widest_reach / LEAST_DISTANCE) ** 2 / _LACKING_WEIGHT
            for place in range(size):
                if counts[place] > most:
                    continue
                other = np.uint64(first + place)
                misfit = (LEAST_DISTANCE + _distance(own, known[other], views)) / reach[other]
                if misfit < best and has_payload:
                    doubt = np.float32(0)
                    if name_factor > 1:
                        doubt = np.float32(1) - _jaccard(own[NAME], known[other, NAME])
                        if has_name or _has(known[other, NAME]):
                            misfit *= 1 + (name_factor - 1) * doubt
                    lacking = np.uint64(0)
                    for word in range(WORDS):
                        lacking += _count_bits(steady[other, word] & ~grams[row, word])
                    # An upgrade rewrites a TLS hello, so a matching name excuses what it lacks.
                    misfit *= np.sqrt(1 + _LACKING_WEIGHT * lacking * (doubt if is_tls[row] else 1))
                best = min(best, misfit)
                if best <= small_enough[row]:
                    break
            first, left = (first + size) % len(known), left - size
        misfits[row] = best
