"""Generated floods, and a server to put them amid. They only ever go into files."""

import numpy as np

import scenes
import traffic
from scenes import HOST
from traffic import UDP

TARGET, TARGET_6 = "198.51.100.7", "3f40:c6:3364::7"


def flood(protocol, count=3000, pps=20_000, start=5.0, dst=HOST, seed=1, **fields):
    d = scenes.Dice(seed)
    usual = {"sport": d.ports(count), "seq": d.whole(0, 2**32 - 1, count), "is_attack": True}
    times = start + np.arange(count) / pps
    return traffic.packets(times, d.peers(count, 1e8), dst, protocol, **usual | fields)


def server(seconds=10):
    """A host that answers names over UDP, and serves pages on the port that is attacked."""
    d = scenes.Dice(0)
    times = np.arange(0, seconds, 1 / 150)
    count = len(times)
    ports, sizes = {"sport": d.ports(count), "dport": 53}, d.sizes(count, 40, 0.2)
    asked = traffic.packets(times, d.peers(count, 500, 0.8), HOST, UDP, size=sizes, **ports)
    syns = d.syns(times[::15], d.peers(count // 15, 50), HOST, 80)
    pages = traffic.connections(syns, 0.02, d.sizes(len(syns), 400, 0.5), 1000)
    return np.concatenate([asked, traffic.replies(asked, 1e-4, size=200), pages])


def write(file, *parts, ipv6=False):
    file.write_bytes(traffic.capture(np.concatenate(parts), ipv6))
    return file
