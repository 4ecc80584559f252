"""A trained ensemble: the selector sends each session to one expert, and only that one runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from flowsift.capture.segments import PAYLOAD_BYTES
from flowsift.compute.probabilities import softmax
from flowsift.config import EnsembleConfig, MaskConfig
from flowsift.data.sessions.views import Sessions
from flowsift.errors import InputError
from flowsift.experts import Expert, FittedExpert, NetworkExpert, create
from flowsift.experts.base import State
from flowsift.io.checkpoints import prefixed, under

VIEW_SETS = 8
_VIEW_BITS = {"nothing": 0, "payload": 1, "heads": 1, "sizes": 2, "names": 4}
_SELECTOR = "(selector)"
MemberScores = Callable[[int, np.ndarray], np.ndarray]  # a member's scores for some rows


class Agreement(IntEnum):
    """Whether the members that judged a row named one class."""

    ALONE = 0
    UNANIMOUS = 1
    SPLIT = 2


@dataclass
class Route:
    """One choice open to the selector: an expert, or a blend of several."""

    name: str
    members: list[str]


class Ensemble:
    def __init__(self, config: EnsembleConfig, n_classes: int) -> None:
        self.config, self.n_classes = config, n_classes
        self.members: dict[str, Expert] = {}
        self.routes: list[Route] = []
        for place, written in enumerate(config.experts):
            copies = config.experts[:place].count(written)
            suffix = f"#{copies + 1}" if copies else ""
            kinds = [kind.strip() for kind in written.split("+")]
            for kind in kinds:
                member = create(kind, n_classes, config.options.get(kind))
                if len(kinds) > 1 and not isinstance(member, FittedExpert):
                    raise InputError(
                        f"ensemble.experts: '{kind}' is a network, and cannot be blended"
                    )
                self.members.setdefault(kind + suffix, member)
            self.routes.append(Route(written + suffix, [kind + suffix for kind in kinds]))
        for kind, options in config.options.items():
            create(kind, n_classes, options)
        selector = create(config.selector, len(self.routes), config.options.get(config.selector))
        if not isinstance(selector, NetworkExpert):
            raise InputError(f"ensemble.selector: '{config.selector}' is not a network")
        self.selector = selector
        self.state: State = {
            # What each route multiplies each member's scores by, for each set of views.
            "scales": np.ones((len(self.routes), VIEW_SETS, len(self.members)), np.float32),
            "certainty": np.ones(
                len(Agreement), np.float32
            ),  # and their sum by, for each `Agreement`
            "trained": np.ones(len(self.members), bool),
            "cut_payloads": np.zeros(1, bool),  # whether training saw bytes cut by a snap length
            "format_4_masks": np.ones(1, bool),
        }

    @property
    def reads_heads(self) -> bool:
        return any(part.reads == "heads" for part in (self.selector, *self.members.values()))

    @property
    def has_networks(self) -> bool:
        return any(isinstance(member, NetworkExpert) for member in self.members.values())

    def views(self, table: pa.Table, mask: MaskConfig) -> Sessions:
        format_4 = bool(self.state["format_4_masks"][0])
        return Sessions.from_table(table, mask, heads=self.reads_heads, format_4=format_4)

    def membership(self) -> np.ndarray:
        """Routes × members."""
        return np.array([[name in route.members for name in self.members] for route in self.routes])

    def view_sets(self, sessions: Sessions) -> np.ndarray:
        """Which views each row has, as bits: payload, sizes, name."""
        payload = sessions.length > 0
        if not self.state["cut_payloads"][0]:
            # Bytes cut by a snap length are strange to experts that saw whole ones. They are
            # still the best there is when no expert can do without them.
            views = np.array([member.reads for member in self.members.values()])
            has_other = "sizes" in views[self.state["trained"]]
            payload &= is_whole(sessions) | (not has_other)
        return payload + 2 * (sessions.sizes[:, 0] != 0) + 4 * (sessions.names[:, 0] != 0)

    def readable(self, sessions: Sessions) -> Sessions:
        """Without the payloads that `view_sets` sets aside."""
        return sessions.with_payloads(self.view_sets(sessions) & _VIEW_BITS["payload"] > 0)

    def able_members(self) -> np.ndarray:
        """View sets × members: who can judge a row with these views."""
        needs = np.array([_VIEW_BITS[member.reads] for member in self.members.values()])
        return (np.arange(VIEW_SETS)[:, None] & needs == needs) & self.state["trained"]

    def open_routes(self, view_sets: np.ndarray) -> np.ndarray:
        """Rows × routes: those with a member that can judge the row."""
        return (self.able_members() @ self.membership().T)[view_sets]

    def choose(self, sessions: Sessions) -> np.ndarray:
        """Each row's route, or -1 if none can judge it."""
        preferences = self.preferences(sessions)
        return np.where(preferences.max(axis=1) > -np.inf, preferences.argmax(axis=1), -1)

    def preferences(self, sessions: Sessions) -> np.ndarray:
        is_open = self.open_routes(self.view_sets(sessions))
        return np.where(is_open, self.selector.scores(sessions), -np.inf)

    def answer(self, sessions: Sessions, chosen: np.ndarray) -> np.ndarray:
        """Probabilities from each row's route. A member runs once, on the rows that need it."""
        members = list(self.members.values())

        def scores_of(member: int, rows: np.ndarray) -> np.ndarray:
            return members[member].scores(
                sessions if len(rows) == len(sessions) else sessions[rows]
            )

        return softmax(self.blend(chosen, self.view_sets(sessions), scores_of)[0])

    def blend(
        self, chosen: np.ndarray, view_sets: np.ndarray, scores_of: MemberScores
    ) -> tuple[np.ndarray, np.ndarray]:
        """Logits from each row's route, and its `Agreement`."""
        needed = self.membership()[chosen] & self.able_members()[view_sets] & (chosen >= 0)[:, None]
        scales = self.state["scales"][chosen, view_sets]
        total = np.zeros((len(chosen), self.n_classes), np.float32)
        named, agreement = np.full(len(chosen), -1), np.full(len(chosen), Agreement.ALONE)
        for member in np.flatnonzero(needed.any(axis=0)).tolist():
            rows = np.flatnonzero(needed[:, member])
            scores = scores_of(member, rows)
            total[rows] += scales[rows, member, None] * scores
            own, earlier = scores.argmax(axis=1), named[rows]
            pair = np.where(earlier == own, Agreement.UNANIMOUS, Agreement.SPLIT)
            agreement[rows] = np.where(
                earlier < 0, Agreement.ALONE, np.maximum(agreement[rows], pair)
            )
            named[rows] = own
        return total * self.state["certainty"][agreement, None], agreement

    def probabilities(self, sessions: Sessions) -> np.ndarray:
        return self.answer(sessions, self.choose(sessions))

    def arrays(self) -> State:
        flat = dict(self.state)
        for owner, part in self._parts():
            flat |= prefixed(f"{owner}/", part.state)
        return flat

    def restore(self, arrays: State) -> "Ensemble":
        self.state = {name: arrays[name] for name in self.state}
        for owner, part in self._parts():
            part.state = under(f"{owner}/", arrays)
        return self

    def _parts(self) -> Iterator[tuple[str, Expert]]:
        yield _SELECTOR, self.selector
        yield from self.members.items()


def is_whole(sessions: Sessions) -> np.ndarray:
    """Whether each row's payload view holds all the bytes that were sent, up to its size."""
    short = np.flatnonzero(sessions.length < PAYLOAD_BYTES)
    whole = np.ones(len(sessions), bool)
    whole[short] = sessions.length[short] >= abs(sessions.sizes[short]).sum(axis=1)
    return whole
