"""Counts what arrives at each host and prefix, in fading windows that look only backwards.

Every table has a fixed size, so memory does not grow with sources, flows or targets.
"""

import numpy as np

from flowsift.capture.record import (
    ACK,
    FRAGMENT,
    ICMP,
    ICMPV6,
    IPV4_MAPPED,
    SECOND,
    SYN,
    TCP,
    UDP,
)
from flowsift.capture.targets import records as r
from flowsift.capture.targets.flows import FLOW, flow_key, follow, host_key
from flowsift.compute.kernels import Record, be16, kernel, mix, wide
from flowsift.compute.prefetch import prefetch

# One kind of traffic to one target.
_LOAD = np.dtype(
    [
        *((name, "i8") for name in ("key", "faded", "began", "judged", "source")),
        *((name, "i4") for name in ("unjudged", "size", "src_port", "dst_port", "request")),
        ("recent", "f4", r.COUNTS),
        ("past", "f4", r.COUNTS),
    ],
    align=True,
)
_SOURCE = np.dtype([("key", "u4"), ("counted", "u4")])  # in ticks
_TICK_BITS = 24  # 17 ms
_WAYS, _AHEAD = 4, 8
_CLOCK_RESET = 10 * SECOND
_JUDGED_EVERY = SECOND // 4  # or sooner, once the count has grown by an eighth
_ETHERNET = 1
_IS_SERVICE = np.zeros(1 << 16, np.bool_)
_IS_SERVICE[[*range(1, 1024), *r.REFLECTORS]] = True
_IS_REFLECTOR = np.isin(np.arange(1 << 16), list(r.REFLECTORS))


class Watch:
    """Follows one recording."""

    def __init__(self) -> None:
        self._tables = np.zeros(1 << 19, FLOW), np.zeros(1 << 17, _LOAD), np.zeros(1 << 20, _SOURCE)
        self._clock = np.full(2, -1, np.int64)  # the first time and the latest
        self._adds = np.zeros(r.COUNTS, np.float32)

    def see(
        self, data: np.ndarray, packets: np.ndarray, wanted: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The IP packets as `SEEN`, and the windows that are due. Fragments come unjoined.

        With `wanted`, the windows are instead those of these packets' hosts, however quiet.
        """
        seen, windows = np.empty(len(packets), r.SEEN), np.empty(2 * len(packets), r.WINDOW)
        chosen = np.zeros(0, bool) if wanted is None else wanted
        ports = _IS_SERVICE, _IS_REFLECTOR
        kept, due = _see(
            data, packets, chosen, *self._tables, *ports, self._clock, self._adds, seen, windows
        )
        return seen[:kept], windows[:due].copy()


@kernel
def _see(
    data: np.ndarray,
    packets: np.ndarray,
    wanted: np.ndarray,
    flows: np.ndarray,
    loads: np.ndarray,
    sources: np.ndarray,
    is_service: np.ndarray,
    is_reflector: np.ndarray,
    clock: np.ndarray,
    adds: np.ndarray,
    seen: np.ndarray,
    windows: np.ndarray,
) -> tuple[int, int]:
    count = 0
    for number in range(len(packets)):
        if packets[number].status <= FRAGMENT:
            _describe(data, packets[number], is_service, seen[count])
            count += 1
    kept = due = 0
    for number in range(len(packets)):
        packet, this = packets[number], seen[kept]
        if packet.status > FRAGMENT:
            continue
        kept += 1
        _look_ahead(seen[min(kept + _AHEAD, count - 1)], flows, loads, sources)
        if clock[0] < 0 or packet.time < clock[1] - _CLOCK_RESET:
            clock[0] = packet.time
        clock[1] = packet.time
        for place in range(r.COUNTS):
            adds[place] = 0
        flow = flows[follow(flows, packet, this, adds)]
        is_reply = this.marks & r.REPLY != 0
        if is_reply and not (adds[r.ANSWERED] or adds[r.REFUSED] or adds[r.WAITING]):
            continue
        if adds[r.PACKETS]:
            adds[r.BYTES], adds[r.FRAGMENTS] = this.size, packet.status == FRAGMENT
            adds[r.TO_SERVICE] = this.protocol == UDP and is_reflector[this.dst_port]
            # Answers of DNS and QUIC are everyday traffic, so they are a weaker sign.
            is_rare = is_reflector[this.src_port] and this.src_port != 53 and this.src_port != 443
            adds[r.REFLECTED] = this.protocol == UDP and is_rare
            # Every real stack opens with options.
            adds[r.BARE] = this.kind == r.BY_SYN and packet.header == 20
        address, own = packet.src if is_reply else packet.dst, np.float32(0)
        for level in range(2):
            if level and not (flow.in_prefix or adds[r.FLOWS]):
                break
            target = _prefix(address) if level else host_key(address)
            load = loads[_claim(loads, mix(target, this.kind), this.time)]
            if level and adds[r.PACKETS]:
                # A prefix counts only what is spread thin, so one host's flood is not its flood.
                if own > 4 + load.recent[r.PACKETS] / 8:
                    break
                flow.in_prefix = True
            _count(load, this, adds, sources)
            own = load.recent[r.PACKETS]
            if not level and 2 * load.recent[r.ANSWERED] > load.recent[r.FLOWS]:
                this.marks |= r.WELCOME
            if len(wanted):
                is_due = wanted[number] and not level
            else:
                is_due = (adds[r.PACKETS] or adds[r.HELD]) != 0 and _is_due(load, this.time)
            if is_due:
                window = windows[due]
                window.target, window.is_prefix, window.packet = target, level, kept - 1
                _report(load, loads, this, clock[0], window)
                due += 1
    return kept, due


@kernel
def _look_ahead(later: Record, flows: np.ndarray, loads: np.ndarray, sources: np.ndarray) -> None:
    """Spoofed addresses miss every cache, so their entries are fetched while others are counted."""
    first, key = flow_key(later)[0] & len(flows) - 2, mix(later.host, later.kind)
    prefetch(flows, first)
    prefetch(flows, first + 1)
    prefetch(sources, mix(host_key(later.src), key) & len(sources) - 1)
    for way in range(_WAYS):
        prefetch(loads, (key & len(loads) - _WAYS) + way)
        prefetch(loads, (mix(later.prefix, later.kind) & len(loads) - _WAYS) + way)


@kernel
def _is_ipv4(address: np.ndarray) -> bool:
    return address[0] == 0 and address[1] >> 32 == IPV4_MAPPED >> 32


@kernel
def _prefix(address: np.ndarray) -> int:
    return mix(mix(2, address[1] >> 8 if _is_ipv4(address) else address[0] >> 16), 0)


@kernel
def _describe(data: np.ndarray, packet: Record, is_service: np.ndarray, this: Record) -> None:
    for half in range(2):
        this.src[half], this.dst[half] = packet.src[half], packet.dst[half]
    this.time, this.protocol = packet.time, packet.protocol
    this.host, this.prefix = host_key(packet.dst), _prefix(packet.dst)
    this.marks = r.TAGGED * (packet.network != 0 and packet.link == _ETHERNET)
    is_ipv4, is_icmp = _is_ipv4(packet.dst), packet.protocol == ICMP or packet.protocol == ICMPV6
    this.src_port = this.dst_port = this.flags = 0
    if packet.status != FRAGMENT:
        this.size = packet.size + packet.header + (20 if is_ipv4 else 40)
        this.src_port, this.dst_port = packet.src_port, packet.dst_port
        this.flags = packet.window >> 8 if is_icmp else packet.flags
    else:
        this.size = packet.size + (20 if is_ipv4 else 48)
        # No filter reads ports behind IPv6's fragment header, so its first pieces count as later.
        if packet.seq or not is_ipv4 or packet.captured < 4 or packet.protocol == TCP:
            this.kind = r.LATER_FRAGMENT
            return
        if packet.protocol == UDP:
            this.src_port, this.dst_port = be16(data, packet.start), be16(data, packet.start + 2)
        this.flags = data[packet.start] * is_icmp
    if packet.protocol == TCP:
        opening = this.flags & (SYN | ACK)
        this.kind = r.BY_SYN if opening == SYN else r.BY_SYN_ACK if opening & SYN else r.OTHER_TCP
    elif packet.protocol == UDP:
        is_answer = is_service[this.src_port] and this.src_port != this.dst_port
        this.kind = r.FROM_SERVICE if is_answer else r.OTHER_UDP
    else:
        this.kind = r.ANY_ICMP if is_icmp else r.OTHER


@kernel
def _find(loads: np.ndarray, key: int) -> int:
    first = key & len(loads) - _WAYS
    for slot in range(first, first + _WAYS):
        if loads[slot].key == key:
            return slot
    return -1


@kernel
def _claim(loads: np.ndarray, key: int, now: int) -> int:
    """The slot of this key, faded until now. A new key takes its lightest neighbour's."""
    slot = _find(loads, key)
    if slot >= 0 and now > loads[slot].faded - _CLOCK_RESET:
        if now - loads[slot].faded >> _TICK_BITS > 0:
            _fade(loads[slot], now)
        return slot
    if slot < 0:
        least, first = np.inf, key & len(loads) - _WAYS
        for other in range(first, first + _WAYS):
            load = loads[other]
            weight = load.recent[r.PACKETS] + load.past[r.PACKETS]
            weight /= 1 + abs(now - load.faded) / SECOND
            if weight < least:
                slot, least = other, weight
    load = loads[slot]
    load.key, load.faded, load.began, load.judged = key, now, now, now
    load.unjudged = load.size = load.source = load.request = 0
    load.src_port = load.dst_port = -1
    for count in range(r.COUNTS):
        load.recent[count] = load.past[count] = 0
    return slot


@kernel
def _fade(load: Record, now: int) -> None:
    seconds = (now - load.faded) / SECOND
    stays, lasts = np.exp(-seconds / r.RECENT_S), np.exp(-seconds / r.PAST_S)
    moves = (lasts - stays) * r.PAST_S / (r.PAST_S - r.RECENT_S)
    for count in range(r.COUNTS):
        load.past[count] = load.past[count] * lasts + load.recent[count] * moves
        load.recent[count] *= stays
    load.faded = now
    if load.recent[r.PACKETS] + load.recent[r.HELD] < 0.5:
        load.began, load.judged, load.unjudged = now, now, 0


@kernel
def _count(load: Record, this: Record, adds: np.ndarray, sources: np.ndarray) -> None:
    recent = load.recent
    for count in range(r.COUNTS):
        recent[count] += adds[count]
    if adds[r.REQUESTS]:
        size = wide(adds[r.REQUEST_BYTES])
        recent[r.LIKE_REQUESTS] += abs(size - load.request) <= 32
        load.request = size
    if not (adds[r.PACKETS] or adds[r.HELD]):
        return
    # Each packet against the one before: that holds at any rate, and in a sampled capture.
    source = host_key(this.src)
    recent[r.SAME_SIZE] += this.size == load.size
    recent[r.SIZE_CHANGE] += abs(this.size - load.size) / (this.size + load.size)
    recent[r.SAME_SOURCE] += source == load.source
    recent[r.SAME_SRC_PORT] += this.src_port == load.src_port
    recent[r.SAME_DST_PORT] += this.dst_port == load.dst_port
    load.size, load.source = this.size, source
    load.src_port, load.dst_port = this.src_port, this.dst_port
    load.unjudged += 1

    key, tick = mix(source, load.key), this.time >> _TICK_BITS & 0xFFFFFFFF
    entry = sources[key & len(sources) - 1]
    silent_s = abs(tick - wide(entry.counted)) * ((1 << _TICK_BITS) / SECOND)
    if entry.key != key >> 32 & 0xFFFFFFFF or silent_s > 10 * r.PAST_S:
        entry.key, entry.counted = key >> 32 & 0xFFFFFFFF, tick
        recent[r.NEW_SOURCES] += 1
        recent[r.SOURCES] += 1
    elif silent_s:  # it makes up for as much as its last count has faded
        entry.counted = tick
        recent[r.SOURCES] += 1 - np.exp(-silent_s / r.RECENT_S)


@kernel
def _is_due(load: Record, now: int) -> bool:
    count = load.recent[r.PACKETS] + load.recent[r.HELD]
    is_late = now - load.judged > _JUDGED_EVERY
    return count >= r.FEWEST_PACKETS and (is_late or 8 * load.unjudged >= count)


@kernel
def _report(load: Record, loads: np.ndarray, this: Record, began: int, window: Record) -> None:
    now = this.time
    window.time, window.kind = now, this.kind
    window.pps = load.unjudged * SECOND / max(now - load.judged, 1000 * load.unjudged, 1)
    window.age_s, window.watched_s = max(now - load.began, 0) / SECOND, (now - began) / SECOND
    window.other_tcp_flows = 0
    # Beside real openings, a capture that begins mid-traffic or is sampled shows many of these.
    slot = _find(loads, mix(window.target, r.OTHER_TCP))
    if this.kind < r.OTHER_TCP and slot >= 0:
        stays = np.exp(-abs(now - loads[slot].faded) / SECOND / r.RECENT_S)
        window.other_tcp_flows = loads[slot].recent[r.FLOWS] * stays
    for count in range(r.COUNTS):
        window.recent[count], window.past[count] = load.recent[count], load.past[count]
    load.judged, load.unjudged = now, 0
