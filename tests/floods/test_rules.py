"""One rule in its three languages."""

from ipaddress import ip_address, ip_network

from flowsift.floods.rules import Rule, as_flowspec, as_nftables, as_tcpdump

DISCARD = "{ bgp_ext_community.add((generic, 0x80060000, 0)); };"


def test_ipv4_with_spared_ports_and_sizes():
    given = ip_network("192.0.2.0/24"), [Rule(17, spared_ports=(53, 443), sizes=(100, 200))]
    assert as_tcpdump(*given, False) == (
        "dst net 192.0.2.0/24 and udp and not dst port 53 and not dst port 443"
        " and ip[2:2] >= 100 and ip[2:2] <= 200"
    )
    assert as_flowspec(*given) == (
        "route flow4 { dst 192.0.2.0/24; proto 17; dport != 53 && != 443; length 100..200; } "
        + DISCARD
    )
    assert as_nftables(*given) == (
        "ip daddr 192.0.2.0/24 meta l4proto 17 udp dport != { 53, 443 } ip length 100-200 drop"
    )


def test_ipv6_lengths_leave_out_the_header_and_each_source_has_a_route():
    sources = ip_address("fd00::1"), ip_address("fd00::2")
    given = ip_network("2001:db8::7"), [Rule(6, flags=(2,), sources=sources, sizes=(60, 60))]
    assert as_tcpdump(*given, False).endswith(
        "(src host fd00::1 or src host fd00::2) and ip6[4:2] = 20"
    )
    assert as_nftables(*given).endswith("tcp flags == 0x02 ip6 length 20 drop")
    assert as_flowspec(*given) == " ".join(
        f"route flow6 {{ dst 2001:db8::7/128; src {source}/128; next header 6;"
        f" tcp flags 0x02/0xff; length 60..60; }} {DISCARD}"
        for source in sources
    )
