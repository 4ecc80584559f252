"""Puts a public attack amid public ordinary traffic, in files, and runs a filter with tcpdump."""

import lzma
import subprocess
from collections import Counter

import dpkt

VOLUMETRIC = ("synack-reflection", "isakmp-reflection", "iot-reflection", "syn-ecn")
# The target, and the vector that leads the name.
ATTACKS = {
    "synack-reflection": ("10.10.10.10", "syn-ack-reflection"),
    "isakmp-reflection": ("10.10.10.10", "isakmp-reflection"),
    "iot-reflection": ("10.10.10.1", "bacnet-reflection"),
    "syn-ecn": ("10.10.10.10", "syn-flood"),
    "benign-then-syn": ("192.168.50.4", "syn-flood"),
    "connection-flood": ("10.10.10.241", "connection-flood"),
    "slowloris": ("192.168.56.102", "slowloris"),
}
_DESTINATION = slice(30, 34)  # in an Ethernet frame of IPv4


def public(data, name):
    (file,) = (data / "floods").glob(f"*/{name}.*.xz")
    return file


def frames(file):
    with lzma.open(file) as stream:
        return [(float(time), frame) for time, frame in dpkt.pcap.UniversalReader(stream)]


def write(file, some):
    with open(file, "wb") as stream:
        dpkt.pcap.Writer(stream, snaplen=65535).writepkts(sorted(some, key=lambda each: each[0]))
    return file


def busiest(some):
    ipv4 = (frame[_DESTINATION] for _, frame in some if frame[12:14] == b"\x08\x00")
    return Counter(ipv4).most_common(1)[0][0]


def incoming(some):
    server = busiest(some)
    return [each for each in some if each[1][_DESTINATION] == server]


def faster(some, factor):
    first = some[0][0]
    return [(first + (time - first) / factor, frame) for time, frame in some]


def paced(some, pps):
    return [(some[0][0] + number / pps, frame) for number, (_, frame) in enumerate(some)]


def moved(attack, ordinary, after_s=10):
    """The packets to the attack's target, aimed at the ordinary capture's busiest host instead."""
    server, shift = busiest(ordinary), ordinary[0][0] + after_s - attack[0][0]
    return [(time + shift, frame[:30] + server + frame[34:]) for time, frame in incoming(attack)]


def matched(file, expression):
    """How many packets tcpdump takes from a file."""
    command = ["tcpdump", "--count", "-r", file, expression]
    return int(subprocess.run(command, capture_output=True, check=True).stdout.split()[0])
