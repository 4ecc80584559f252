"""Flags sessions unlike any in training. docs/evidence.md gives the method."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowsift.compute.threads import in_parallel
from flowsift.data.groups import balanced_sample, fold_numbers, sample_weights
from flowsift.data.sessions.views import Sessions
from flowsift.models.sessions.hosts import STRANGENESS_BOUND, host_scores
from flowsift.models.sessions.sketches import Examples, Sketches, find_neighbours

# What can be seen of a session. Each has a limit of its own.
SIZES_ALONE, NAME_HIDDEN, EVERYTHING = range(3)
EDGE = 1.00001  # so that rounding does not put a row that set a limit beyond it

_EXAMPLES, _NEIGHBOURS, _FOLDS = 8192, 24, 12
_WITNESSES = 4  # a 4-gram is steady if an example's nearest so many hold it too
_CROWD_WIDTH = 0.02  # how much farther than its nearest a neighbour still crowds an example
_NAME_FACTOR = 4.0
_ROWS_FOR_PARTIAL_VIEWS = 2048


@dataclass
class SessionNovelty:
    examples: np.ndarray  # hashes of training sessions, in the order of their classes
    steady: np.ndarray  # each example's steady 4-grams
    reach: np.ndarray  # of each example: shorter, the more other classes crowd it
    starts: np.ndarray  # where each class's examples begin
    name_factor: np.ndarray  # what a wholly different server name multiplies a misfit by
    limits: np.ndarray  # the largest misfit of a known session, by what can be seen of it
    host_limit: np.ndarray  # the largest score of a known host
    letter_grams: np.ndarray  # whether names were sketched as they were before model format 4

    @classmethod
    def fit(
        cls,
        sessions: Sessions,
        labels: np.ndarray,
        groups: np.ndarray,
        hosts: np.ndarray,
        rate: float,
        seed: int,
        *,
        names_hidden: bool = False,
    ) -> "SessionNovelty":
        """`rate` of the rows are beyond each limit when judged without their own fold of groups."""
        rows = balanced_sample(labels, _EXAMPLES, np.random.default_rng(seed))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        own, weights = sessions[rows], sample_weights(labels, rows)
        pool = _Pool.of(own, labels[rows], groups[rows], seed)
        folds = fold_numbers(pool.labels, groups[rows], _FOLDS, seed)

        def limit(values: np.ndarray, among: np.ndarray) -> float:
            if not rate or not among.any():
                return np.inf
            return np.quantile(
                values[among], 1 - rate, method="inverted_cdf", weights=weights[among]
            )

        some = np.arange(len(rows)) % -(-len(rows) // _ROWS_FOR_PARTIAL_VIEWS) == 0
        has_payload, name_factor = own.length > 0, 1.0 if names_hidden else _NAME_FACTOR
        misfits = pool.held_out_misfits(
            folds,
            [
                (Sketches.of(own.with_payloads(False)), 1.0, some | ~has_payload),
                (Sketches.of(own.without_names()), 1.0, some & has_payload),
                (Sketches.of(own), name_factor, has_payload),
            ],
        )
        limits = EDGE * np.array([limit(each, ~np.isnan(each)) for each in misfits], np.float32)
        sight = np.where(has_payload, EVERYTHING, SIZES_ALONE)
        strangeness = _strangeness(misfits[sight, np.arange(len(rows))], limits[sight])
        host_limit = limit(host_scores(strangeness, hosts[rows]), np.ones(len(rows), bool))
        return cls(
            *pool.examples(np.ones(len(rows), bool)),
            np.searchsorted(pool.labels, np.arange(labels.max() + 1)),
            np.array([name_factor], np.float32),
            limits,
            np.array([host_limit + EDGE - 1], np.float32),
            np.zeros(1, bool),
        )

    def strangeness(
        self,
        sessions: Sessions,
        labels: np.ndarray,
        *,
        names_hidden: bool = False,
        exact: bool = False,
    ) -> np.ndarray:
        """The logarithm of each misfit over its limit, so above 0 for an unknown session.

        Unless `exact`, only the sign is right, and a familiar session costs little: the search
        begins with its own class, and stops at the first example that is near enough.
        """
        sessions = sessions.with_payloads(self._known.have_payloads)
        sight = NAME_HIDDEN if names_hidden else EVERYTHING
        limits = self.limits[np.where(sessions.length > 0, sight, SIZES_ALONE)]
        sketches = Sketches.of(sessions, letter_grams=bool(self.letter_grams[0]))
        bound = np.exp(np.float32(STRANGENESS_BOUND * exact))
        misfits = self._known.least_misfits(
            sketches,
            1.0 if names_hidden else float(self.name_factor[0]),
            self.starts[labels],
            limits / bound,
            limits * bound * EDGE,
        )
        return _strangeness(misfits, limits)

    @cached_property
    def _known(self) -> Examples:
        return Examples(self.examples, self.steady, self.reach)


def _strangeness(misfits: np.ndarray, limits: np.ndarray) -> np.ndarray:
    ratios = np.divide(misfits, limits, out=np.zeros_like(misfits), where=np.isfinite(limits))
    return np.log(ratios.clip(np.exp(-STRANGENESS_BOUND), np.exp(STRANGENESS_BOUND)))


@dataclass
class _Pool:
    """Training sessions, each with its nearest from other groups."""

    sketches: Sketches
    labels: np.ndarray
    neighbours: np.ndarray
    distances: np.ndarray  # infinite where there are no more neighbours

    @classmethod
    def of(cls, sessions: Sessions, labels: np.ndarray, groups: np.ndarray, seed: int) -> "_Pool":
        sketches, shape = Sketches.of(sessions, shareable=True), (len(labels), _NEIGHBOURS)
        neighbours, distances = np.zeros(shape, np.int64), np.full(shape, np.inf, np.float32)
        order, groups = np.random.default_rng(seed).permutation(len(labels)), groups.astype(int)
        in_parallel(
            lambda rows: find_neighbours(
                sketches.hashes, groups, order, rows.start, neighbours[rows], distances[rows]
            ),
            len(labels),
            512,
        )
        return cls(sketches, labels, neighbours, distances)

    def examples(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hashes, steady 4-grams and reach of the rows kept, as if there were no others."""
        neighbours, distances = self.neighbours[kept], self.distances[kept]
        is_there = kept[neighbours] & np.isfinite(distances)
        steady = self.sketches.grams[kept]
        for place in np.argsort(~is_there, axis=1, kind="stable").T[:_WITNESSES]:
            rows = np.flatnonzero(is_there[np.arange(len(place)), place])
            steady[rows] &= self.sketches.grams[neighbours[rows, place[rows]]]
        closeness = np.exp(-distances.astype(float) / _CROWD_WIDTH) * is_there
        others = (closeness * (self.labels[neighbours] != self.labels[kept, None])).sum(axis=1)
        crowding = others / np.maximum(closeness.sum(axis=1), np.finfo(float).tiny)
        return self.sketches.hashes[kept], steady, np.exp(-crowding).astype(np.float32)

    def held_out_misfits(
        self, folds: np.ndarray, cases: list[tuple[Sketches, float, np.ndarray]]
    ) -> np.ndarray:
        """Cases × rows. A case is sketches, a name factor, and rows; other rows get NaN."""
        misfits = np.array([np.where(wanted, np.inf, np.nan) for *_, wanted in cases], np.float32)

        def judge(fold: slice) -> None:
            is_held = folds == fold.start
            if is_held.all() or not is_held.any():
                return
            examples = Examples(*self.examples(~is_held))
            starts = np.searchsorted(self.labels[~is_held], self.labels)
            for case, (sketches, name_factor, wanted) in zip(misfits, cases, strict=True):
                rows = is_held & wanted
                case[rows] = examples.least_misfits(
                    sketches[rows], name_factor, starts[rows], np.zeros_like(case[rows]), case[rows]
                )

        in_parallel(judge, _FOLDS, 1)
        return misfits
