"""Small summaries of sessions, and the loops that compare them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba.extending import intrinsic

from flowsift.compute.kernels import kernel
from flowsift.data.masks.rare import without_rare_fragments
from flowsift.data.sessions.views import Sessions
from flowsift.experts.bag import Tokens
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.server_name import name_tokens
from flowsift.experts.sizes import size_tokens

BINS, WORDS = 128, 32
PAYLOAD, SIZES, NAME = range(3)
LEAST_DISTANCE = 0.3  # added to each, so that the other factors count between equal sketches
_LACKING_WEIGHT = 3.0
_SCREENED_WORDS, _SCREENED_AT_ONCE = 8, 256


@dataclass
class Sketches:
    hashes: np.ndarray  # uint8, rows × 3 views × BINS: MinHash, with 0 for an empty bin
    grams: np.ndarray  # uint64, rows × WORDS: a bit for each 4-gram of the payload
    is_tls: np.ndarray

    @classmethod
    def of(
        cls, sessions: Sessions, *, shareable: bool = False, letter_grams: bool = False
    ) -> "Sketches":
        """A sketch would confirm a guess at its session's bytes, unless it is `shareable`."""
        hashes = np.zeros((len(sessions), 3, BINS), np.uint8)
        grams = np.zeros((len(sessions), WORDS), np.uint64)
        payload = _common_tokens(sessions) if shareable else byte_tokens(sessions)
        named = sessions if letter_grams else _with_level_digits(sessions)
        names = name_tokens(named, letter_grams=letter_grams)
        for view, tokens in enumerate((payload, size_tokens(sessions), names)):
            _min_hash(*tokens, view, hashes, np.empty(BINS, np.uint32))
        _set_bits(*payload, grams)
        hashes[sessions.length == 0, PAYLOAD] = 0
        return cls(hashes, grams, (sessions.payload[:, 0] == 22) & (sessions.payload[:, 1] == 3))

    def __getitem__(self, rows: np.ndarray | slice) -> "Sketches":
        return Sketches(*(array[rows] for array in self.arrays()))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.hashes, self.grams, self.is_tls


def _with_level_digits(sessions: Sessions) -> Sessions:
    """Names that differ only in their digits belong to servers of one service."""
    is_digit = sessions.names - ord("0") < 10
    return replace(sessions, names=np.where(is_digit, np.uint8(ord("0")), sessions.names))


def _common_tokens(sessions: Sessions) -> Tokens:
    """Each row's tokens, less those that touch a fragment which few rows hold."""
    blanked = replace(sessions, payload=without_rare_fragments(sessions.payload))
    own, allowed = (
        np.repeat(np.arange(len(sessions)), np.diff(starts)) << 32 | tokens[: starts[-1]]
        for tokens, starts in map(byte_tokens, (sessions, blanked))
    )
    kept = own[np.isin(own, allowed)]
    return kept.astype(np.uint32), np.searchsorted(kept >> 32, np.arange(len(sessions) + 1))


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
def find_neighbours(
    hashes: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    first_row: int,
    neighbours: np.ndarray,
    distances: np.ndarray,
) -> None:
    """From `first_row` on, each row's nearest of other groups. Ties go to the first in `order`."""
    for place in range(len(neighbours)):
        row, found, found_at = first_row + place, neighbours[place], distances[place]
        views = _has(hashes[row, PAYLOAD]) + _has(hashes[row, SIZES])
        for other in order:
            distance, at = _distance(hashes[row], hashes[other], views), len(found) - 1
            if distance < found_at[at] and groups[other] != groups[row]:
                while at and distance < found_at[at - 1]:
                    found[at], found_at[at] = found[at - 1], found_at[at - 1]
                    at -= 1
                found[at], found_at[at] = other, distance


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
