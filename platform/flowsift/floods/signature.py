"""Finds the narrowest rules that match an attack, against its target's own traffic."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from ipaddress import ip_network

import numpy as np

from flowsift.capture.record import ACK, FIN, ICMP, ICMPV6, PSH, RST, TCP, UDP
from flowsift.capture.targets import records as r
from flowsift.compute.hashing import hash_rows
from flowsift.floods.rules import UNUSUAL, Network, Rule, address_of, matching

_MOST_VALUES, _MOST_SOURCES, _MOST_RULES = 12, 32, 8
_COVERED, _NEARLY_COVERED = 0.998, 0.985  # of a kind's packets, by the values that a rule lists
_ENOUGH = 0.995  # of an attack, after which no rule is added for what comes with it
_RISE = 4  # over its usual rate, which makes traffic part of the attack
_FEWEST = 4
_NAMED_SHARE = 0.1


@dataclass
class Evidence:
    """A target's packets during an attack, and around it."""

    during: np.ndarray
    around: np.ndarray
    scale: float  # how many packets of `during` one of `around` stands for
    kinds: Collection[int]  # that raised an alarm
    connections: str | None  # the vector, if the attack's connections are real


def find_rules(evidence: Evidence) -> list[Rule]:
    during, around = evidence.during, evidence.around
    is_alarming = np.isin(during["kind"], list(evidence.kinds))
    innocent = np.where(is_alarming, r.REPLY, r.REPLY | r.CARRIED_ON | r.WELCOME)
    if not evidence.connections:
        innocent |= r.CARRIED_ON * (during["protocol"] == TCP)
    is_suspect = during["marks"] & innocent == 0
    suspects, ordinary = during[is_suspect], np.concatenate([around, during[~is_suspect]])
    rules: list[Rule] = []
    groups = Counter(_groups(suspects).tolist()).most_common(_MOST_RULES)
    for group, count in groups:
        own, usual = suspects[_groups(suspects) == group], around[_groups(around) == group]
        if group >> 8 in evidence.kinds and count >= _FEWEST:
            rules.append(_rule(own, usual, evidence.scale, ordinary))
        elif matching(rules, suspects).mean() < _ENOUGH and count >= max(
            _FEWEST, len(suspects) / 1000, _RISE * evidence.scale * len(usual)
        ):
            # What merely comes with the attack is not worth any ordinary packet.
            if own["protocol"][0] == TCP:
                own = own[~np.isin(own["flags"], (ACK, ACK | PSH, ACK | FIN))]
            rule = _rule(own, usual[:0], 0, ordinary) if len(own) else None
            if rule and rule.matches(ordinary).sum() <= max(len(ordinary) / 200, count / 100):
                rules.append(rule)
    return rules


def _groups(packets: np.ndarray) -> np.ndarray:
    """By kind and protocol. A flood of the unusual ones may change it with every packet."""
    kinds = packets["kind"].astype(np.int64)
    return kinds << 8 | packets["protocol"] * (kinds != r.OTHER)


def _without_usual(
    own: np.ndarray, usual: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Both, less the services and peers that merely go on; and those services' ports."""
    spared: tuple[int, ...] = ()
    for name in ("dst_port", "src_port", "src"):
        values, others = (hash_rows([each[name].astype(np.int64)]) for each in (own, usual))
        going_on = [
            value
            for value, count in Counter(others.tolist()).most_common(_MOST_VALUES)
            if count >= max(_FEWEST, len(usual) / 50)
            # Rates are rough, so a small part of the attack must also outnumber what it would cost.
            and (values == value).sum() <= max(2 * scale * count, min(2 * count, len(own) / 3))
        ]
        is_left, is_other = ~np.isin(values, going_on), ~np.isin(others, going_on)
        if is_left.sum() >= max(_FEWEST, len(own) / 10):
            if name == "dst_port":
                spared = tuple(np.unique(usual[name][~is_other]).tolist())
            own, usual = own[is_left], usual[is_other]
    return own, usual, spared


def _rule(own: np.ndarray, usual: np.ndarray, scale: float, ordinary: np.ndarray) -> Rule:
    own, usual, spared = _without_usual(own, usual, scale)

    def common(name: str) -> tuple[int, ...]:
        return _common(own[name], usual[name], scale, _MOST_VALUES)

    protocol, fragments = int(own["protocol"][0]), bool(own["kind"][0] == r.LATER_FRAGMENT)
    if own["kind"][0] == r.OTHER:
        protocols = common("protocol")
        protocol = protocols[0] if len(protocols) == 1 else UNUSUAL
    senders, others = (hash_rows([each["src"]]) for each in (own, usual))
    keys = _common(senders, others, scale, _MOST_SOURCES)
    sources = (address_of(own["src"][np.argmax(senders == key)]) for key in keys)
    rule = Rule(protocol, fragments, sources=tuple(sorted(sources, key=int)))
    if protocol in (TCP, UDP) and not fragments:
        rule = replace(rule, src_port=common("src_port"), dst_port=common("dst_port"))
        is_harmed = np.isin(ordinary["dst_port"][rule.matches(ordinary)], spared).any()
        if is_harmed and not rule.dst_port:
            rule = replace(rule, spared_ports=spared)
    is_icmp = protocol == (ICMP if address_of(own["dst"][0]).version == 4 else ICMPV6)
    has_connections = protocol == TCP and (own["marks"] & r.CARRIED_ON).any()
    if (is_icmp or protocol == TCP) and not fragments and not has_connections:
        rule = replace(rule, flags=common("flags"))
    # Sizes are the easiest thing for an attacker to change, so they come in only where they help.
    sizes = common("size") or np.quantile(own["size"], [0.002, 0.998], method="nearest").tolist()
    sized = replace(rule, sizes=(min(sizes), max(sizes)))
    harm = rule.matches(ordinary).sum()
    helps = harm > len(ordinary) / 500 and 2 * sized.matches(ordinary).sum() < harm
    return sized if helps and not has_connections else rule


def _common(values: np.ndarray, usual: np.ndarray, scale: float, most: int) -> tuple[int, ...]:
    """The few values that nearly all packets beyond the usual ones have, or none."""
    scale = min(1.5 * scale, 0.7 * len(values) / max(len(usual), 1))
    distinct, index = np.unique(np.concatenate([values, usual]), return_inverse=True)
    excess = np.bincount(index, np.repeat([1, -scale], [len(values), len(usual)]))
    order = np.argsort(-excess, kind="stable")[: min(most, len(values) // _FEWEST)]
    order = order[excess[order] > 1]
    shares = excess[order] / (len(values) - scale * len(usual))
    if shares.sum() < _NEARLY_COVERED:
        return ()
    count = max(int(np.searchsorted(shares.cumsum(), _COVERED)) + 1, int((shares > 0.01).sum()))
    return tuple(sorted(distinct[order[:count]].tolist()))


def find_target(attack: np.ndarray) -> Network:
    """The smallest prefix that holds all its destinations."""
    addresses = attack["dst"].view(np.uint64)
    first, last = (address_of(ufunc.reduce(addresses)) for ufunc in (np.bitwise_and, np.bitwise_or))
    bits = first.max_prefixlen - (int(first) ^ int(last)).bit_length()
    return ip_network((first, bits), strict=False)


def name_vector(attack: np.ndarray, connections: str | None) -> str:
    """The vectors that make up a tenth or more, the largest first."""
    if not connections:  # a rule for bare ACKs matches real connections too
        is_real = (attack["marks"] & (r.CARRIED_ON | r.REPLY) != 0) & (attack["protocol"] == TCP)
        attack = attack if is_real.all() else attack[~is_real]
    is_piece = attack["kind"] == r.LATER_FRAGMENT
    if (~is_piece).mean() >= _NAMED_SHARE:  # they are the rest of the other packets
        attack = attack[~is_piece]
    shares: Counter[str] = Counter()
    for kind in np.unique(attack["kind"]).tolist():
        own = attack[attack["kind"] == kind]
        if kind == r.FROM_SERVICE:
            for port, count in Counter(own["src_port"].tolist()).items():
                shares[f"{r.REFLECTORS.get(port, 'udp')}-reflection"] += count
        else:
            shares[(kind == r.BY_SYN and connections) or _name(kind, own)] += len(own)
    if "syn-ack-reflection" in shares:  # a reflector's closed ports answer so
        shares["syn-ack-reflection"] += shares.pop("rst-flood", 0)
    (first, _), *others = shares.most_common()
    return "+".join([first, *(name for name, n in others if n >= _NAMED_SHARE * len(attack))])


def _name(kind: int, own: np.ndarray) -> str:
    if kind == r.OTHER_TCP:
        flags = np.bincount(own["flags"]).argmax()
        return "rst-flood" if flags & RST else "ack-flood" if flags & ACK else "tcp-flood"
    if kind == r.OTHER_UDP:
        if (own["dst_port"] == 53).mean() > 0.5 and (own["src_port"] != 53).mean() > 0.5:
            return "dns-query-flood"
        port = int(np.bincount(own["src_port"]).argmax())
        if port in r.REFLECTORS and (own["src_port"] == port).mean() > 0.5:
            return f"{r.REFLECTORS[port]}-reflection"
    return {
        r.BY_SYN: "syn-flood",
        r.BY_SYN_ACK: "syn-ack-reflection",
        r.OTHER_UDP: "udp-flood",
        r.ANY_ICMP: "icmp-flood",
        r.LATER_FRAGMENT: "fragment-flood",
    }.get(kind, "ip-flood")
