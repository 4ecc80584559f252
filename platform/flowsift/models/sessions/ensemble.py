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
from flowsift.experts import Expert, NetworkExpert, create
from flowsift.experts.base import State
from flowsift.experts.linear_selector import CascadeSelector, LinearSelector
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
                if len(kinds) > 1 and isinstance(member, NetworkExpert) and not member.schedule:
                    raise InputError(
                        f"ensemble.experts: '{kind}' is a network, and cannot be blended"
                    )
                self.members.setdefault(kind + suffix, member)
            self.routes.append(Route(written + suffix, [kind + suffix for kind in kinds]))
        networks = [
            name
            for route in self.routes
            for name in route.members
            if isinstance(self.members[name], NetworkExpert)
        ]
        if len(set(networks)) < len(networks):
            raise InputError("ensemble.experts: a network can be in only one blend")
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
        """Whether any needs torch to predict."""
        members = self.members.values()
        return any(isinstance(each, NetworkExpert) and not each.schedule for each in members)

    def is_network_route(self) -> list[bool]:
        return [isinstance(self.members[route.members[0]], NetworkExpert) for route in self.routes]

    def views(self, table: pa.Table, mask: MaskConfig) -> Sessions:
        format_4 = bool(self.state["format_4_masks"][0])
        return Sessions.from_table(table, mask, heads=self.reads_heads, format_4=format_4)

    def membership(self) -> np.ndarray:
        """Routes × members."""
        return np.array([[name in route.members for name in self.members] for route in self.routes])

    def view_sets(self, sessions: Sessions) -> np.ndarray:
        """Which views each row has, as bits: payload, sizes, name."""
        payload, named = sessions.length > 0, sessions.names[:, 0] != 0
        views = np.array([member.reads for member in self.members.values()])[self.state["trained"]]
        if not self.state["cut_payloads"][0]:
            # Bytes cut by a snap length are strange to experts that saw whole ones. They are
            # still the best there is when no expert can do without them.
            payload &= is_whole(sessions) | ("sizes" not in views)
        view_sets = payload + 2 * (sessions.sizes[:, 0] != 0) + 4 * named
        if "names" in views and self.state["format_4_masks"][0]:
            # The client's side alone misleads experts that learned from both, but has the name.
            rows = np.flatnonzero(named & (sessions.sizes[:, 1] > 0))
            view_sets[rows[(sessions.sizes[rows] >= 0).all(axis=1)]] = _VIEW_BITS["names"]
        return view_sets

    def readable(self, sessions: Sessions) -> Sessions:
        """Without the payloads that `view_sets` sets aside."""
        return sessions.with_payloads(self.view_sets(sessions) & _VIEW_BITS["payload"] > 0)

    def able_members(self) -> np.ndarray:
        """View sets × members: who can judge a row with these views."""
        needs = np.array([_VIEW_BITS[member.reads] for member in self.members.values()])
        return (np.arange(VIEW_SETS)[:, None] & needs == needs) & self.state["trained"]

    def open_routes(self, view_sets: np.ndarray) -> np.ndarray:
        """Rows × routes: those with a member that can read the row, and no network that cannot."""
        able, membership = self.able_members(), self.membership()
        is_network = np.array([isinstance(each, NetworkExpert) for each in self.members.values()])
        return (able @ membership.T & ~(~able @ (membership & is_network).T))[view_sets]

    def member_scores(self, sessions: Sessions) -> MemberScores:
        """Runs a member on the rows asked for. Later calls may ask only for some of those."""
        members, known = list(self.members.values()), dict[int, tuple[np.ndarray, np.ndarray]]()

        def scores_of(member: int, rows: np.ndarray) -> np.ndarray:
            if member not in known:
                own = sessions if len(rows) == len(sessions) else sessions[rows]
                known[member] = rows, members[member].scores(own)
            scored, scores = known[member]
            return scores if len(rows) == len(scored) else scores[np.searchsorted(scored, rows)]

        return scores_of

    def doubt(self, view_sets: np.ndarray, scores_of: MemberScores) -> np.ndarray | None:
        """How unsure the first route is of each row, if the selector looks at that."""
        first = [self.members[name] for name in self.routes[0].members]
        has_network = any(isinstance(member, NetworkExpert) for member in first)
        if has_network or len(self.routes) == 1 or not isinstance(self.selector, CascadeSelector):
            return None
        logits, agreement = self.blend(np.zeros(len(view_sets), int), view_sets, scores_of)
        logits /= self.state["certainty"][agreement, None]  # which is fitted after the selector
        return 1 - 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)

    def preferences(self, sessions: Sessions, scores_of: MemberScores) -> np.ndarray:
        view_sets = self.view_sets(sessions)
        if isinstance(self.selector, LinearSelector):
            scores = self.selector.votes(sessions, self.doubt(view_sets, scores_of)).sum(axis=0)
        else:
            scores = self.selector.scores(sessions)
        return np.where(self.open_routes(view_sets), scores, -np.inf)

    def choose(self, sessions: Sessions, scores_of: MemberScores | None = None) -> np.ndarray:
        """Each row's route, or -1 if none can read it."""
        preferences = self.preferences(sessions, scores_of or self.member_scores(sessions))
        return np.where(preferences.max(axis=1) > -np.inf, preferences.argmax(axis=1), -1)

    def answer(
        self, sessions: Sessions, chosen: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's probabilities and route. A member runs once, on the rows that need it."""
        scores_of = self.member_scores(sessions)
        chosen = self.choose(sessions, scores_of) if chosen is None else chosen
        return softmax(self.blend(chosen, self.view_sets(sessions), scores_of)[0]), chosen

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
            total[slice(None) if len(rows) == len(total) else rows] += (
                scales[rows, member, None] * scores
            )
            own, earlier = scores.argmax(axis=1), named[rows]
            pair = np.where(earlier == own, Agreement.UNANIMOUS, Agreement.SPLIT)
            agreement[rows] = np.where(
                earlier < 0, Agreement.ALONE, np.maximum(agreement[rows], pair)
            )
            named[rows] = own
        return total * self.state["certainty"][agreement, None], agreement

    def probabilities(self, sessions: Sessions) -> np.ndarray:
        return self.answer(sessions)[0]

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
