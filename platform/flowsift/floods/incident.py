"""One attack on one target: its packets as they come, and its description."""

from dataclasses import dataclass

import numpy as np

from flowsift.capture.record import SECOND
from flowsift.capture.targets import records as r
from flowsift.capture.targets.features import spans
from flowsift.floods.rules import Network, Rule, matching
from flowsift.floods.samples import Sample, Senders, Volume, joined
from flowsift.floods.signature import Evidence, find_rules, find_target, name_vector

QUIET = 60 * SECOND  # without an attack, which ends an incident
_LULL = SECOND // 4  # between two windows of a steady attack
_IDLE_PPS, _LONGEST_HEADERS = 0.1, 100
_AT_ONCE = 2048
_SHORTEST_S = 1e-3


@dataclass
class Incident:
    file: str
    target: Network
    start: int  # nanoseconds since 1970
    end: int
    detected: int
    vector: str
    packets: int
    bytes: int
    peak_pps: int
    peak_bps: int
    sources: int
    confidence: float
    rules: list[Rule]
    has_connections: bool  # real ones, which carry data
    is_tagged: bool


class Ongoing:
    """An incident that has not ended. It is given all the target's packets, before it too."""

    def __init__(self, file: str, window: np.ndarray, earlier: np.ndarray) -> None:
        self.target, self.is_prefix = int(window["target"]), bool(window["is_prefix"])
        self._file, self._kind, self.detected = file, int(window["kind"]), int(window["time"])
        self.active = self.detected  # when it was last seen to go on
        self._usual: dict[int, float] = {}  # packets a second, of the kinds that raised an alarm
        self._has_request = False
        self._confidence, self._sums = 0.0, np.zeros(r.COUNTS)
        own = earlier[(earlier["kind"] == window["kind"]) & (earlier["marks"] & r.REPLY == 0)]
        own = own[own["time"] <= self.detected]
        if window["recent"][r.HELD] < r.FEWEST_PACKETS / 2:
            is_load = (own["marks"] & r.CARRIED_ON == 0) | (own["kind"] >= r.OTHER_TCP)
            own = own[is_load & (own["time"] > self.detected - 5 * r.RECENT_S * SECOND)]
        self._most = float(window["recent"][r.PACKETS])
        self._onset = self._edge(own["time"], self.detected, _usual_rate(window))
        # Its usual rates are taken over the time in which it had any traffic.
        self._watched_from = int(earlier["time"].min(initial=self._onset))
        self._before, self._since = Sample(), Sample()
        self._senders, self._volume = Senders(), Volume()
        self._latest = self.detected  # its last packet, as near as is known without keeping all
        self._waiting, self.size = [earlier], len(earlier)
        self._sum_up()

    def note(self, window: np.ndarray, confidence: float) -> None:
        kind = int(window["kind"])
        if confidence:
            self._usual.setdefault(kind, _usual_rate(window))
            self._confidence = max(self._confidence, confidence)
            self._most = max(self._most, float(window["recent"][r.PACKETS]))
            self._sums += window["recent"] * (kind == r.BY_SYN)
        # A long attack becomes its target's past, so it is held against the time before it.
        if confidence or window["pps"] > 4 * self._usual.get(kind, np.inf) + r.FEWEST_PACKETS:
            self.active = max(self.active, int(window["time"]))

    def prolong(self, packets: np.ndarray) -> None:
        """Empty connections slow to a trickle once they have filled their target. So such a flood
        lasts while more of them come, until the target gets a request again."""
        if not self._sums[r.COMPLETED] or self._sums[r.REQUESTS] or self._has_request:
            return
        if self._before.total and self._usual[r.BY_SYN] > _IDLE_PPS:  # as with health checks
            return
        own = packets[(packets["kind"] == r.BY_SYN) & (packets["marks"] & r.REPLY == 0)]
        is_opening = own["marks"] & r.CARRIED_ON == 0
        served = np.cumsum(~is_opening & (own["size"] > _LONGEST_HEADERS)) > 0
        self._has_request = bool(served.any())
        times = np.append(self.active, own["time"][is_opening & ~served])
        is_unbroken = np.cumsum(np.diff(times, prepend=times[0]) >= QUIET) == 0
        self.active = int(times[is_unbroken].max())

    def add(self, packets: np.ndarray) -> None:
        """A few packets wait for more, since each step costs the same for few as for thousands."""
        self._waiting.append(packets)
        self.size += len(packets)
        if self.size - self._since.total - self._before.total >= _AT_ONCE:
            self._sum_up()

    def _sum_up(self) -> None:
        packets, self._waiting = joined(self._waiting), []
        if (is_before := packets["time"] < self._onset).any():
            self._before.add(packets[is_before])
            packets = packets[~is_before]
        for summary in (self._since, self._senders, self._volume):
            summary.add(packets)
        is_near = (packets["time"] <= self.active + _LULL) & (packets["kind"] == self._kind)
        self._latest = int(packets["time"][is_near].max(initial=self._latest))

    def describe(self, now: int) -> Incident | None:
        """None if no rule tells its packets from the target's others."""
        self._sum_up()
        since, before = self._since.packets, self._before.packets
        is_during = since["time"] <= self.active + _LULL
        after, connections = since[~is_during], self._connections(since[is_during])
        # What came around it is thinned as the rest was, so that the two can be compared.
        ratio = self._since.weight / self._before.weight
        before_ns = self._onset - self._watched_from
        around_ns = before_ns * ratio + max(min(now - self.active, QUIET) - _LULL, 0)
        scale = (min(self.active + _LULL, now) - self._onset) / max(around_ns, _LULL)
        around = np.concatenate([before, self._without_stragglers(after, since[is_during])])
        rules = find_rules(Evidence(since[is_during], around, scale, self._usual, connections))
        is_attack = matching(rules, since)
        if not (is_attack & is_during).any():
            return None
        usual = (
            matching(rules, before).sum() * self._before.weight * SECOND / max(before_ns, SECOND)
        )
        times = np.sort(since["time"][is_attack])
        last = times[times <= self.active + _LULL][-1]
        end = -self._edge(-times[times >= last][::-1], -last, usual, self._since.weight)
        if self._since.weight > 1:
            end = max(end, self._latest)
        start = self._onset if self._since.weight > 1 else int(times[0])
        attack = since[is_attack & (since["time"] <= end)]
        totals, peaks = self._volume.of_attack(
            attack["kind"], since[~is_attack], self._since.weight, start, end
        )
        if end - start < SECOND:
            peaks = totals / max((end - start) / SECOND, _SHORTEST_S)
        senders = self._senders.packets
        return Incident(
            self._file,
            find_target(attack),
            start,
            end,
            self.detected,
            name_vector(attack, connections),
            packets=int(totals[0]),
            bytes=int(totals[1]),
            peak_pps=round(peaks[0]),
            peak_bps=round(8 * peaks[1]),
            sources=max(
                self._senders.count(matching(rules, senders) & (senders["time"] <= end)), 1
            ),
            confidence=round(self._confidence, 4),
            rules=rules,
            has_connections=bool(connections),
            is_tagged=bool((attack["marks"] & r.TAGGED).any()),
        )

    def _edge(self, times: np.ndarray, until: int, usual_pps: float, weight: int = 1) -> int:
        """The time since which the packets most exceed a trickle. `times` rise to `until`."""
        trickle = 2 * usual_pps + self._most / r.RECENT_S / 50
        excess = weight * np.arange(len(times), 0, -1) - trickle * (until - times) / SECOND
        return int(times[excess.argmax()]) if len(times) else until

    def _without_stragglers(self, after: np.ndarray, during: np.ndarray) -> np.ndarray:
        """An attack dies away slowly. So a later packet of its kind is ordinary only if it is
        welcome, and from a source that took no part."""
        own = during[np.isin(during["kind"], list(self._usual))]
        is_alarming = np.isin(after["kind"], list(self._usual))
        is_welcome = after["marks"] & (r.WELCOME | r.CARRIED_ON | r.REPLY) != 0
        is_stranger = ~np.isin(after["src"][:, 1], own["src"][:, 1])
        return after[~is_alarming | (is_welcome & is_stranger)]

    def _connections(self, during: np.ndarray) -> str | None:
        """The vector, if the attack opens real connections."""
        flows, completed, held = self._sums[[r.FLOWS, r.COMPLETED, r.HELD]]
        if held > flows:
            return "slowloris"
        # A short burst is judged before its handshakes can end, so its later packets count too.
        own = during[(during["kind"] == r.BY_SYN) & (during["marks"] & r.REPLY == 0)]
        is_later, senders = own["marks"] & r.CARRIED_ON != 0, own["src"][:, 1]
        opened = min(np.isin(senders[~is_later], senders[is_later]).sum(), is_later.sum())
        is_real = completed > flows / 2 or opened > 0.8 * (~is_later).sum()
        return "connection-flood" if flows and is_real else None


def _usual_rate(window: np.ndarray) -> float:
    """Packets a second in the past, less what this very burst has put there."""
    recent, past = float(window["recent"][r.PACKETS]), float(window["past"][r.PACKETS])
    pps = max(float(window["pps"]), 1)
    # How long this pace would have taken to build the recent count up.
    burst_s = -r.RECENT_S * np.log(max(1 - recent / (pps * r.RECENT_S), 0.2))
    moved = max(pps * min(burst_s, float(window["age_s"])) - recent, 0)
    return float(max(past - moved, 0) / spans(window["watched_s"])[1])
