"""Random scenes of ordinary traffic and of floods at one host or prefix, from a seed."""

from dataclasses import dataclass

import numpy as np

from flowsift.capture.targets.records import REFLECTORS
from traffic import (
    ACK,
    FIN,
    ICMP,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    changed,
    connections,
    fragmented,
    packets,
    repeated,
    replies,
)

HOST = 198 << 24 | 51 << 16 | 100 << 8 | 7
BUDGET = 12_000  # packets of one part of a scene, roughly


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.seconds = self.between(3, 60)
        self.is_spread = self.chance(0.15)

    def chance(self, share):
        return self.random.random() < share

    def between(self, low, high, count=None):
        """Evenly over the orders of magnitude."""
        return np.exp(self.random.uniform(np.log(low), np.log(high), count))

    def whole(self, low, high, count=None):
        return self.random.integers(low, high + 1, count)

    def pick(self, *choices):
        return choices[self.whole(0, len(choices) - 1)]

    def ports(self, count):
        return self.whole(1024, 65535, count)

    def rising_ports(self, count):
        return 32768 + (self.whole(0, 28000) + self.pick(1, 2) * np.arange(count)) % 28000

    def hosts(self, count):
        return HOST & ~255 | self.whole(1, 254, count) if self.is_spread else np.full(count, HOST)

    def peers(self, count, pool, skew=0.0):
        """From a pool in which some are far busier than others, by Zipf's law."""
        even, power = self.random.random(count), 1 - skew
        ranks = ((((int(pool) + 1) ** power - 1) * even + 1) ** (1 / power)).astype(np.int64)
        return (ranks + self.whole(0, 1 << 24)) * 2654435761 % (170 << 24) + (11 << 24)

    def sizes(self, count, middle, spread, most=1460):
        return (middle * np.exp(spread * self.random.normal(size=count))).clip(1, most).astype(int)

    def times(self, rate, most, start=0.0, seconds=None):
        """Arrivals, which may come in clumps."""
        count = max(int(min(rate * (seconds or self.seconds), most)), 2)
        shape = self.pick(1, 1, 0.3, 0.1, 5)
        return start + np.cumsum(self.random.gamma(shape, 1 / (shape * rate), count))

    def load(self, low, high, most, may_start=True):
        """Ordinary arrivals: under way as the capture starts, or starting later, or surging."""
        rate = self.between(low, high)
        self.seconds = min(self.seconds, most / rate)
        start = self.between(0.05, 20) if may_start and self.chance(0.25) else -self.seconds / 4
        times = self.times(rate, most, start)
        if self.chance(0.25):
            surge = self.times(rate * self.between(1, 5), most / 2, self.random.choice(times))
            times = np.sort(np.append(times, surge))
        return times

    def syns(self, times, src, dst, dport, sport=None, header=None):
        count = len(times)
        options = self.random.choice([32, 40, 44], count) if header is None else header
        ports = {"sport": self.ports(count) if sport is None else sport, "dport": dport}
        numbers = self.whole(0, 2**32 - 1, count)
        return packets(times, src, dst, TCP, flags=SYN, seq=numbers, header=options, **ports)

    def rtts(self, count):
        return self.between(2e-4, 0.15) * self.between(0.4, 2.5, count)

    def some(self, made, low, high=1.0):
        return made[self.random.random(len(made)) < self.random.uniform(low, high)]

    def served(self, syns, request, **more):
        count, segments = len(syns), self.pick(1, 1, 2, 4)
        response = self.sizes(count, self.between(100, 2000), 0.7)
        return connections(syns, self.rtts(count), request, response, segments=segments, **more)


# Ordinary traffic


def web_server(d):
    times = d.load(5, 20_000, BUDGET / 6)
    clients = d.peers(len(times), d.between(100, 1e6), d.random.uniform(0, 0.99))
    syns = d.syns(times, clients, d.hosts(len(times)), d.pick(80, 443, 25))
    syns = repeated(syns, d.whole(1, d.pick(1, 1, 6), len(syns)), 1e-3)[0][: len(syns)]
    syns["sport"], is_lost = d.ports(len(syns)), d.random.random(len(syns)) < d.between(1e-3, 0.15)
    count = int((~is_lost).sum())
    request = d.sizes(count, d.between(100, 1400), d.pick(0.01, 0.2, 0.6))
    request *= d.random.random(count) > d.between(0.005, 0.2)  # opened in case of need
    more = {"turns": d.whole(1, d.pick(1, 3), count), "gap": d.between(1e-3, 3)}
    real = d.served(syns[~is_lost], request, linger=d.between(1e-3, 10), **more)
    return np.concatenate([real, repeated(syns[is_lost], 3, 1.0)[0]])


def behind_a_proxy(d):
    times = d.load(5, 3000, BUDGET / 6, may_start=False)
    count = len(times)
    proxies = d.peers(count, d.whole(1, 12))
    syns = d.syns(times, proxies, d.hosts(count), 8080, d.rising_ports(count), 40)
    return d.served(syns, d.sizes(count, d.between(250, 1000), d.random.uniform(0.3, 0.9)))


def browser(d):
    bursts = [
        d.times(d.between(5, 2000), d.between(10, 130), d.between(0.01, 30))
        for _ in range(d.whole(1, 3))
    ]
    count = len(times := np.concatenate(bursts))
    syns = d.syns(times, d.peers(count, 1), d.hosts(count), 443, d.rising_ports(count), 40)
    request = d.sizes(count, d.between(100, 1400), d.pick(0, 0.05, 0.5))
    request *= d.random.random(count) > d.between(0.01, 0.4)
    return d.served(syns, request, turns=d.whole(1, 5, count), gap=d.between(0.01, 5))


def gateway(d):
    """Many clients behind one address, or a crawler."""
    times = d.load(5, 5000, BUDGET / 6)
    count = len(times)
    servers = d.peers(count, d.between(5, 1e5), d.random.uniform(0, 0.99))
    syns = d.syns(times, d.hosts(count), servers, d.random.choice([443, 443, 80], count))
    return d.served(syns, d.sizes(count, 500, 0.5), linger=d.between(1e-3, 10))


def standing_connections(d):
    """A pool or a broker with heartbeats, or devices that report and get no answer."""
    count, is_mute = int(d.between(20, 600)), d.chance(0.3)
    times = d.times(d.between(5, 2000), count, d.pick(-20, 0, 3), 1e3)
    clients = d.peers(len(times), 1e6 if is_mute else d.between(1, 1e4))
    syns = d.syns(times, clients, d.hosts(len(times)), 1883)
    request = d.sizes(len(times), d.between(2, 400), d.pick(0, 0.5))
    response = 0 if is_mute else int(d.between(2, 400))
    return connections(syns, d.rtts(len(times)), request, response, 6, d.between(0.2, 15))


def bulk(d):
    count, gap = d.pick(1, 1, 2, 8, 32), 1 / d.between(200, 200_000)
    ends = d.peers(count, d.pick(1, count)), d.hosts(count)
    ports = d.ports(count), d.pick(443, 2049, 5201, 4500, 51820, 5004)
    ports = ports[:: d.pick(1, -1)]
    syns = d.syns(np.full(count, d.pick(-1e-3, 0.5, 5)), *ends, ports[1], ports[0])
    data, _, turn = repeated(syns, int(d.between(300, BUDGET)) // count, gap * count)
    data["time"] += 1e-3 + d.random.uniform(0, gap * count * d.pick(1, 20), len(data))
    size = d.pick(1448, 1350, 1316, 1200, 8000, int(d.between(500, 1400)))
    if d.chance(0.5):
        data = changed(
            data, flags=ACK, header=32, size=size, ack=77, seq=data["seq"] + 1 + turn * size
        )
        acks = replies(data[::2], 1e-4, size=0, ack=data["seq"][::2] + size)
        return np.concatenate([syns[: d.pick(0, count)], data, acks])
    sizes = d.sizes(len(data), size, d.pick(0, 0, 0.1, 0.6), size)
    data = changed(data, protocol=d.pick(UDP, UDP, UDP, 50), header=8, flags=0, size=sizes)
    if data["protocol"][0] == 50:
        data = changed(data, sport=0, dport=0, size=np.minimum(sizes, 1400))
    acks = replies(data[:: d.pick(2, 10, 100, 10**6)], 1e-4, size=40)
    return np.concatenate([fragmented(data[: BUDGET // 4] if size > 1472 else data), acks])


def name_server(d):
    times = d.load(20, 100_000, BUDGET)
    count = len(times)
    clients = d.peers(count, d.between(3, 30_000), d.random.uniform(0.4, 0.99))
    sizes = d.sizes(count, d.between(30, 60), d.random.uniform(0.08, 0.35))
    asked = packets(times, clients, d.hosts(count), UDP, sport=d.ports(count), dport=53, size=sizes)
    answers = replies(asked, d.between(5e-5, 0.03), size=d.sizes(count, d.between(70, 500), 0.6))
    return np.concatenate([asked, d.some(answers, 0.85)])


def time_server(d):
    times = d.load(10, 2000, BUDGET / 2, may_start=False)
    count = len(times)
    clients = d.peers(count, d.between(300, 1e6), d.random.uniform(0.3, 0.9))
    ports = np.where(d.random.random(count) < 0.3, 123, d.ports(count))
    asked = packets(times, clients, d.hosts(count), UDP, sport=ports, dport=123, size=48)
    return np.concatenate([asked, replies(asked, 1e-4)])


def resolver(d):
    """It asks name servers, or polls devices."""
    port = d.pick(53, 53, 53, 161)
    times = d.load(10, 30_000 if port == 53 else 400, BUDGET / 2)
    count = len(times)
    servers = d.peers(count, d.between(1, 5000 if port == 53 else 200), d.random.uniform(0.5, 0.99))
    sizes = d.sizes(count, 45, 0.2)
    asked = packets(
        times, d.hosts(count), servers, UDP, sport=d.ports(count), dport=port, size=sizes
    )
    sizes = d.sizes(count, d.between(60, 400), d.random.uniform(0.3, 0.8), 2500)
    return np.concatenate([asked, fragmented(replies(asked, d.rtts(count), size=sizes))])


def streams(d):
    """Calls, games, tunnels or logs: few flows that go on, at a steady pace."""
    count, gap = int(d.between(1, 400)), 1 / d.between(2, 100)
    gap /= d.between(1, 40) if count < 4 else 1
    starts = d.pick(0, 0, 4) + d.random.uniform(0, gap, count)
    starts += d.random.uniform(0, 10, count) * (starts[0] > 3 or d.chance(0.2))
    port = d.pick(514, 2055, 3478, 443, 27015, 5060, d.ports(count), d.ports(1))
    ports = dict(zip(("sport", "dport")[:: d.pick(1, 1, -1)], (d.ports(count), port), strict=True))
    first = packets(starts, d.peers(count, d.pick(3, 1e6, 1e6)), d.hosts(count), UDP, **ports)
    sent = repeated(first, min(BUDGET // count, int(40 / gap)), gap)[0]
    sent["size"] = d.sizes(len(sent), d.between(20, 1200), d.pick(0, 0.2, 0.7))
    return np.concatenate([sent, replies(sent[:: d.pick(1, 1, 7, 10**6)], gap / 2)])


def peer_to_peer(d):
    times = d.load(5, 400, BUDGET / 6)
    count, port = len(times), d.ports(1)
    theirs = np.where(d.random.random(count) < d.random.uniform(0, 0.4), 6881, d.ports(count))
    peers = d.peers(count, d.between(300, 1e6), d.random.uniform(0, 0.8))
    asked = packets(times, peers, d.hosts(count), UDP, sport=theirs, dport=port)
    asked = repeated(asked, d.whole(1, d.pick(1, 4), count), 0.3)[0]
    asked["size"] = d.random.choice(
        [20, 65, 97, 103, 106, 280, 320, *d.whole(30, 1400, 3)], len(asked)
    )
    answers = d.some(replies(asked, d.pick(1e-3, -0.1), size=d.sizes(len(asked), 250, 0.4)), 0.7)
    calls = d.times(d.between(1, 10), 300)
    missed = d.syns(calls, d.peers(len(calls), 1e5), d.hosts(len(calls)), port)
    return np.concatenate([asked, answers, repeated(missed, 3, 1.5)[0]])


def scan(d):
    """One sender tries the ports of a host, or the hosts of a prefix."""
    times = d.times(d.between(30, 20_000), d.between(100, 5000), d.pick(0, 2, 10))
    count, by_sockets = len(times), d.chance(0.4)
    hosts, ports = np.full(count, HOST), d.pick(np.arange(count) + 1, d.whole(1, 65535, count))
    if is_sweep := d.chance(0.4):
        hosts, ports = (HOST & ~255) + np.arange(count) % 256, 22 + np.arange(count) // 256
    own = d.rising_ports(count) if by_sockets else d.ports(1)
    header = d.pick(32, 40, 44) if by_sockets else d.pick(20, 24)
    probes = d.syns(times, d.peers(count, 1), hosts, ports, own, header)
    if not by_sockets and d.chance(0.3):
        protocol = d.pick(ICMP, UDP) if is_sweep else UDP
        return changed(probes[:1000], protocol=protocol, header=8, flags=8, size=d.pick(0, 8, 56))
    return np.concatenate([probes, d.some(replies(probes, 1e-4, flags=RST | ACK, header=20), 0)])


def pings(d):
    """A monitor's, or those of its users at a well-known host."""
    times = d.load(5, 150, BUDGET / 4)
    count = len(times)
    ends = d.peers(count, d.between(1, 300)), d.hosts(count)
    asked = packets(times, *ends[:: d.pick(1, -1)], ICMP, flags=8, size=d.pick(32, 56, 1000))
    return np.concatenate([asked, replies(asked, 1e-3, flags=0)])


def discovery(d):
    """Devices answer a broadcast, or announce themselves, in short bursts."""
    starts = d.times(d.between(0.05, 0.5), 6)
    times = np.concatenate([d.times(d.between(20, 5000), d.between(10, 90), at) for at in starts])
    count, port = len(times), d.pick(1900, 5353, 137, 3702, 67)
    ports = {"sport": d.pick(port, d.ports(1)), "dport": d.pick(port, d.ports(1), d.ports(count))}
    sizes = d.sizes(count, d.between(50, 500), d.pick(0, 0.1, 0.4))
    return packets(times, d.peers(count, d.between(1, 20)), HOST, UDP, size=sizes, **ports)


ORDINARY = (
    *(web_server, web_server, behind_a_proxy, browser, gateway, standing_connections, bulk, bulk),
    *(name_server, name_server, time_server, resolver, streams, peer_to_peer, scan, pings),
    discovery,
)


# Floods. Each gives the attack, and the target's reactions.


def _volley(d, slowest=80, few=0.25):
    """Times and senders: spoofed, a botnet, or a few machines."""
    is_few = d.chance(few)
    times = d.times(d.between(slowest * (2 if is_few else 1), 1e6), d.between(600, BUDGET), 0, 30)
    pool = (
        d.pick(1, d.whole(1, 5)) if is_few and not d.is_spread else d.pick(1e8, d.between(50, 1e5))
    )
    return times, d.peers(len(times), pool, d.pick(0, 0, 0.5)), is_few


def _victim_ports(d, count):
    return d.pick(80, 443, d.ports(1), d.whole(1, 65535, count))


def syn_flood(d):
    times, senders, is_few = _volley(d, few=0.4)
    count = len(times)
    own = d.pick(d.ports(count), d.rising_ports(count), d.ports(count if is_few else 1))
    ports = d.pick(_victim_ports(d, count), 80, d.whole(1, 65535, count))
    header = 20 if is_few and np.size(ports) > 1 else d.pick(20, 20, 24, 32, 40, None)
    syns = d.syns(times, senders, d.hosts(count), ports, own, header)
    syns = changed(syns, flags=d.pick(SYN, SYN, 0xC2), size=d.pick(0, 0, 0, 0, d.whole(6, 1200)))
    syns = repeated(syns, d.pick(1, 1, 1, 2, 3), d.between(2e-4, 1))[0]
    answers = replies(syns, 1e-4, flags=d.pick(SYN | ACK, RST | ACK), size=0)
    answers = d.some(answers, 0.2)[: d.pick(0, None)]
    resets = replies(answers, 1e-3, flags=RST, header=20)[: None if is_few and d.chance(0.4) else 0]
    return np.concatenate([syns, resets]), answers


def syn_ack_reflection(d):
    times, senders, _ = _volley(d, few=0)
    count = len(times)
    services = d.pick(80, 443, d.random.choice([80, 443, 22, 179, 7547], count))
    sent = d.syns(
        times, senders, d.hosts(count), _victim_ports(d, count), services, d.pick(24, None)
    )
    sent["flags"] = np.where(d.random.random(count) < d.between(1e-3, 0.3), RST | ACK, SYN | ACK)
    sent = repeated(sent, d.pick(1, 1, 3), 1.0)[0]
    return sent, replies(sent, 1e-4, flags=RST, header=20)[: d.pick(0, 0, None)]


def tcp_flood(d):
    times, senders, _ = _volley(d, 200)
    count = len(times)
    sent = d.syns(times, senders, d.hosts(count), _victim_ports(d, count), header=d.pick(20, 32))
    flags = d.pick(ACK, ACK, ACK | PSH, RST, RST | ACK, FIN | ACK, FIN, 0, 0x29)
    sizes = d.pick(0, 0, d.whole(1, 1400), d.whole(1, 1400, count))
    sent = changed(sent, flags=flags, size=sizes, ack=d.whole(0, 2**32 - 1, count))
    return sent, replies(sent, 1e-4, flags=RST, size=0)[: d.pick(0, 0, None)]


def udp_flood(d):
    times, senders, is_few = _volley(d, 150, few=0.35)
    count = len(times)
    sizes = d.pick(
        int(d.between(1, 1470)), int(d.between(1, 1470)), d.whole(300, 1400, count), 4000
    )
    own, ports = d.ports(count), _victim_ports(d, count)
    if not is_few and d.chance(0.3):  # each bot has one socket
        own, times = 1024 + senders % 60000, times / max(times[-1] * 5000 / count, 1)
    elif is_few and d.chance(0.5):  # a few sockets, unlike a transfer only in their tiny packets
        own, sizes = d.random.choice(own[: d.pick(1, 4, 10, 30)], count), d.whole(0, 64)
        times, ports = times / max(times[-1] * 8000 / count, 1), d.pick(80, d.ports(1))
    sent = packets(times, senders, d.hosts(count), UDP, sport=own, dport=ports, size=sizes)
    return fragmented(sent)[:BUDGET], sent[:0]


def reflection(d):
    times, senders, is_few = _volley(d, few=0.08)
    count, vectors = len(times), d.pick(1, 1, 1, 2, 4)
    ports = d.random.choice([*REFLECTORS, *[53, 123, 1900, 389] * 4, *d.ports(10)], vectors)
    middles = d.between(900 if is_few else 60, 4000, vectors)
    middles = np.where(ports == 53, d.between(500, 4000), middles)
    which = senders % vectors
    sizes = d.sizes(count, middles[which], d.pick(0, 0, 0.05, 0.3, 0.6), 8000)
    theirs = np.where(d.random.random(count) < d.between(1e-3, 0.3), d.ports(count), ports[which])
    ours = d.ports(count) if is_few else _victim_ports(d, count)
    sent = packets(times, senders, d.hosts(count), UDP, sport=theirs, dport=ours, size=sizes)
    burst = d.pick(1, 1, 1, 3, 10, 50)
    sent = fragmented(repeated(sent[::burst], burst, d.between(1e-5, 1e-3))[0])[:BUDGET]
    errors = changed(d.some(sent, 0, 0.1), protocol=ICMP, flags=3, size=36, fragment=0)
    return np.concatenate([sent, errors]), sent[:0]


def query_flood(d):
    times = d.times(d.between(500, 1e6), BUDGET, 0, 30)
    count = len(times)
    is_spoofed = d.chance(0.7)
    sizes = d.sizes(count, d.between(30, 70), d.pick(0, 0.02, 0.1 * is_spoofed))
    senders = d.peers(count, 1e8 if is_spoofed else d.between(1, 1e4))
    sent = packets(times, senders, d.hosts(count), UDP, sport=d.ports(count), dport=53, size=sizes)
    return sent, d.some(replies(sent, 1e-3, size=120), 0.2)[: d.pick(0, None)]


def icmp_flood(d):
    times, senders, _ = _volley(d, 300)
    sizes, kind = d.pick(0, 56, d.whole(20, 1400)), d.pick(8, 8, 0, 3, 11)
    sent = packets(times, senders, d.hosts(len(times)), ICMP, flags=kind, size=sizes)
    return sent, replies(sent, 1e-4, flags=0)[: d.pick(0, None) if kind == 8 else 0]


def other_flood(d):
    """Of another protocol, or of fragments that belong to nothing."""
    times, senders, _ = _volley(d, 200, few=0)
    protocol, fragment = d.pick((50, 0), (132, 0), (255, 0), (UDP, 185), (UDP, 8192 | 370))
    sizes = d.pick(d.whole(20, 1400), d.whole(20, 1400, len(times)))
    sent = packets(times, senders, d.hosts(len(times)), protocol, size=sizes, fragment=fragment)
    return sent, sent[:0]


def _with_reactions(made, syns):
    is_sent = np.isin(made["src"], syns["src"])
    return made[is_sent], made[~is_sent]


def connection_flood(d):
    times = d.times(d.between(100, 10_000), d.between(250, BUDGET / 5), 0, 30)
    count = len(times)
    bots = d.peers(count, d.between(1, 30))
    syns = d.syns(times, bots, HOST, 80, d.pick(None, d.rising_ports(count)), d.pick(32, 40))
    request = d.pick(0, 1, 1) * (int(d.between(10, 500)) + d.whole(0, d.pick(0, 10, 40), count))
    response, linger = d.pick(0, 300, 1400), d.pick(0, 0, d.between(0.01, 30))
    return _with_reactions(connections(syns, d.rtts(count), request, response, linger=linger), syns)


def slow_connections(d):
    times = d.times(d.between(20, 5000), d.between(100, 1000), 0, 50)
    count = len(times)
    syns = d.syns(times, d.peers(count, d.between(1, 8)), HOST, 80, d.rising_ports(count), 40)
    request = d.sizes(count, d.between(5, 300), d.pick(0, 0.1))
    return _with_reactions(
        connections(syns, d.rtts(count), request, 0, 5, d.between(1.2, 15)), syns
    )


FLOODS = (
    *(syn_flood, syn_flood, syn_ack_reflection, tcp_flood, udp_flood, udp_flood, reflection),
    *(reflection, reflection, query_flood, icmp_flood, other_flood, connection_flood),
    *(connection_flood, slow_connections),
)


@dataclass
class Scene:
    packets: np.ndarray
    ordinary: list[str]
    flood: str | None


def scene(seed, *, has_flood):
    """It may be captured one way, or sampled."""
    d = Dice(seed)
    chosen = [
        d.pick(*ORDINARY) for _ in range(d.pick(0, 0, 1, 1, 2) if has_flood else d.pick(1, 1, 2))
    ]
    made = np.concatenate([packets([], 0, 0, UDP), *(make(d) for make in chosen)])
    made = made[made["time"] >= 0]
    flood = d.pick(*FLOODS) if has_flood else None
    if flood:
        attack, reactions = flood(d)
        start = d.random.choice(made["time"]) if len(made) else d.pick(0, 0, d.between(0.1, 60))
        both = np.concatenate([changed(attack, is_attack=True), reactions])
        made = np.concatenate([made, changed(both, time=both["time"] + start)])
    is_incoming = made["dst"] >> 8 == HOST >> 8
    if d.chance(0.4):
        made = made[is_incoming if flood or d.chance(0.8) else ~is_incoming]
    if d.chance(0.15) and flood not in (connection_flood, slow_connections):
        made = made[d.random.random(len(made)) < 1 / d.between(2, 20)]
    if d.chance(0.5):  # the capture began before any of this
        made = np.concatenate([made, packets([0.0], 1, 2, UDP)])
    return Scene(made, [make.__name__ for make in chosen], flood and flood.__name__)
