"""A description of packets, and the same in the words of tcpdump, BGP FlowSpec and nftables.

Every word comes from a number or an address, so nothing in a packet can add to a rule.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

import numpy as np

from flowsift.capture.record import ICMP, ICMPV6, TCP, UDP
from flowsift.capture.targets import records as r

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
_NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmp6"}
UNUSUAL = -1  # in place of a protocol: any but those
_DISCARD = "bgp_ext_community.add((generic, 0x80060000, 0));"  # a traffic rate of zero


@dataclass(frozen=True)
class Rule:
    """An empty field allows any value."""

    protocol: int
    fragments: bool = False  # those that show no ports
    flags: tuple[int, ...] = ()  # TCP's whole byte, or ICMP's type
    src_port: tuple[int, ...] = ()
    dst_port: tuple[int, ...] = ()
    spared_ports: tuple[int, ...] = ()  # of the destination
    sources: tuple[Address, ...] = ()
    sizes: tuple[int, int] | None = None  # the least and the most, from the IP header on

    def matches(self, packets: np.ndarray) -> np.ndarray:
        is_match = packets["protocol"] == self.protocol
        if self.protocol == UNUSUAL:
            is_match = ~np.isin(packets["protocol"], list(_NAMES))
        is_match &= (packets["kind"] == r.LATER_FRAGMENT) == self.fragments
        for name in ("flags", "src_port", "dst_port"):
            if values := getattr(self, name):
                is_match &= np.isin(packets[name], values)
        if self.spared_ports:
            is_match &= ~np.isin(packets["dst_port"], self.spared_ports)
        if self.sources:
            is_match &= np.any([within(packets["src"], ip_network(s)) for s in self.sources], 0)
        if self.sizes:
            is_match &= (self.sizes[0] <= packets["size"]) & (packets["size"] <= self.sizes[1])
        return is_match


def matching(rules: Iterable[Rule], packets: np.ndarray) -> np.ndarray:
    return np.any([np.zeros(len(packets), bool), *(rule.matches(packets) for rule in rules)], 0)


def address_of(halves: np.ndarray) -> Address:
    address = IPv6Address(halves.astype(">i8").tobytes())
    return address.ipv4_mapped or address


def within(addresses: np.ndarray, network: Network) -> np.ndarray:
    first = int(network.network_address) | (0xFFFF << 32 if network.version == 4 else 0)
    mask = (1 << 128) - network.num_addresses
    wanted, bits = (np.frombuffer(value.to_bytes(16), ">i8") for value in (first, mask))
    return (addresses[:, 0] & bits[0] == wanted[0]) & (addresses[:, 1] & bits[1] == wanted[1])


def target_text(target: Network) -> str:
    return str(target.network_address if target.num_addresses == 1 else target)


def as_tcpdump(target: Network, rules: Sequence[Rule], is_tagged: bool) -> str:
    def either(pattern: str, values: Iterable[object]) -> str:
        terms = [pattern.format(value) for value in values]
        return f"({' or '.join(terms)})" if len(terms) > 1 else "".join(terms)

    def clause(rule: Rule) -> str:
        is_ipv4, name = target.version == 4, _NAMES.get(rule.protocol)
        if rule.protocol == UNUSUAL:
            name = f"not {either('{}', _NAMES.values())}"
        elif rule.fragments or not name:
            name = f"{'ip' if is_ipv4 else 'ip6'} proto {rule.protocol}"
        # libpcap cannot index the transport header of IPv6.
        place = 13 if rule.protocol == TCP else 0
        is_indexed = is_ipv4 and rule.protocol != ICMPV6
        flags = f"{name}[{place}]" if is_indexed else f"ip6[{40 + place}]"
        length, header = ("ip[2:2]", 0) if is_ipv4 else ("ip6[4:2]", 40)
        terms = [
            name,
            ("ip[6:2] & 0x1fff != 0" if is_ipv4 else "ip6[6] = 44") * rule.fragments,
            either(flags + (" = {:#04x}" if place else " = {}"), rule.flags),
            either("src port {}", rule.src_port),
            either("dst port {}", rule.dst_port),
            *(f"not dst port {port}" for port in rule.spared_ports),
            either("src host {}", rule.sources),
        ]
        if rule.sizes:
            terms += [f"{length} {sign} {size - header}" for sign, size in _bounds(rule.sizes)]
        return " and ".join(filter(None, terms))

    where = f"dst {'host' if target.num_addresses == 1 else 'net'} {target_text(target)}"
    plain = f"{where} and {either('({})' if len(rules) > 1 else '{}', map(clause, rules))}"
    return f"({plain}) or (vlan and {plain})" if is_tagged else plain


def as_flowspec(target: Network, rules: Sequence[Rule]) -> str:
    """Static routes for BIRD 2. A route takes one source, so each has its own."""

    def route(rule: Rule, source: Address | None) -> str:
        is_ipv4 = target.version == 4
        flags = " || ".join(f"{flags:#04x}/0xff" for flags in rule.flags)
        others = " && ".join(f"!= {number}" for number in _NAMES)
        protocol = others if rule.protocol == UNUSUAL else str(rule.protocol)
        later = "is_fragment" if is_ipv4 else "is_fragment || first_fragment"
        parts = {
            "dst": target,
            "src": source and ip_network(source),
            "proto" if is_ipv4 else "next header": protocol,
            "dport": _listed(rule.dst_port) or " && ".join(f"!= {p}" for p in rule.spared_ports),
            "sport": _listed(rule.src_port),
            "icmp type": rule.protocol != TCP and _listed(rule.flags),
            "tcp flags": rule.protocol == TCP and flags,
            "length": rule.sizes and f"{rule.sizes[0]}..{rule.sizes[1]}",
            "fragment": rule.fragments and later,
        }
        match = " ".join(f"{name} {value};" for name, value in parts.items() if value)
        return f"route flow{target.version} {{ {match} }} {{ {_DISCARD} }};"

    return " ".join(route(rule, source) for rule in rules for source in rule.sources or [None])


def as_nftables(target: Network, rules: Sequence[Rule]) -> str:
    """Statements for the body of a chain, in a table of the family `inet` or `netdev`."""

    def among(values: Sequence[object]) -> str:
        return f"{{ {_listed(values)} }}" if len(values) > 1 else _listed(values)

    def statement(rule: Rule) -> str:
        family, header = ("ip", 0) if target.version == 4 else ("ip6", 40)
        name = {TCP: "tcp", ICMP: "icmp", ICMPV6: "icmpv6"}.get(rule.protocol, "udp")
        protocol = f"!= {among(list(_NAMES))}" if rule.protocol == UNUSUAL else str(rule.protocol)
        parts = {
            f"{family} daddr": target_text(target),
            f"{family} saddr": among(rule.sources),
            "frag nexthdr" if rule.fragments and header else "meta l4proto": protocol,
            "ip frag-off & 0x1fff !=": rule.fragments and not header and "0",
            "tcp flags ==": rule.protocol == TCP and among([f"{f:#04x}" for f in rule.flags]),
            f"{name} type": rule.protocol != TCP and among(rule.flags),
            f"{name} sport": among(rule.src_port),
            f"{name} dport": among(rule.dst_port),
            f"{name} dport !=": among(rule.spared_ports),
            f"{family} length": rule.sizes
            and "-".join(str(size - header) for _, size in _bounds(rule.sizes)),
        }
        return " ".join(f"{key} {value}" for key, value in parts.items() if value) + " drop"

    return "; ".join(map(statement, rules))


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _bounds(sizes: tuple[int, int]) -> list[tuple[str, int]]:
    return [("=", sizes[0])] if sizes[0] == sizes[1] else [(">=", sizes[0]), ("<=", sizes[1])]
