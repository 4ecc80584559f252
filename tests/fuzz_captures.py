"""Feeds damaged captures to the readers, the masks and the experts' features.

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=/tmp/b python tests/fuzz_captures.py ROUNDS [CAPTURE...]

numba's cache ignores the first setting, hence the second. A plain error is a pass.
"""

import faulthandler
import logging
import random
import runpy
import sys
from contextlib import suppress
from pathlib import Path

import wire
from flowsift.capture.packets import PacketCounts
from flowsift.config import load_config
from flowsift.data.flows.dialects import DIALECTS
from flowsift.data.readers.captures import capture_flows
from flowsift.data.sessions.views import Sessions
from flowsift.errors import InputError
from flowsift.experts import create
from flowsift.experts.trees import _features
from flowsift.io.inputs import Input
from flowsift.models.sessions.fields import fields

CONFIG = load_config(None, ["capture.max_open=64", "mask.server_name=true"])
BAGS = [create(name, 2) for name in ("ngrams", "sizes", "name")]


def seeds():
    """Link types and frames."""
    layers, hellos = (
        runpy.run_path(str(Path(__file__).parent / "capture" / name))
        for name in ("test_layers.py", "test_hello.py")
    )
    for version in layers["VERSIONS"].values():
        talk = wire.conversation(
            [hellos["HELLO"][:200], hellos["HELLO"][200:]], b"ok", layers["REQUEST"], **version
        )
        yield from ((link, list(map(wrap, talk))) for link, wrap in layers["LINKS"].values())
    yield from (
        (101, list(layers["fragments"](wire.udp(1, 2, layers["REPLY"]), version)))
        for version in (4, 6)
    )
    moved = wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(4001, 443, b"A" * 60))
    yield 101, [hellos["initial"](1, 0, hellos["crypto"](0)), moved]
    yield 101, hellos["over_rdp"]()
    for header in wire.PROXY_HEADERS:
        yield 101, wire.conversation(header + hellos["HELLO"])
    for header in layers["TEREDO_HEADERS"]:
        yield 1, [layers["over_udp"](3544, header + packet) for packet in talk]
    dhcp = b"\1\1\6\0" + bytes(232) + b"\x63\x82\x53\x63\x32\4abcd\xff"
    stun = b"\1\1\0\x0c\x21\x12\xa4\x42" + bytes(12) + b"\0\x20\0\x08" + bytes(8)
    for payload in (
        dhcp,
        stun,
        b"\x16\xfe\xfd" + bytes(8) + b"\1\0\1" + bytes(8) + hellos["HELLO"][6:],
        b"Mon, 04 Jan 2027 10:00:00 10.1.2.3 aa:bb:cc:00:11:22",
    ):
        yield from [
            (101, [wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(4000, 5000, payload))] * 4)
        ] * 4


def damaged(content, dice):
    content = bytearray(content)
    for _ in range(dice.choice([0, 1, 1, 3, 10]) if content else 0):
        place = dice.randrange(min(len(content), dice.choice([60, 200, 10**9])))
        content[place] = dice.choice(
            [0, 1, 127, 255, dice.randrange(256), content[place] ^ 1 << dice.randrange(8)]
        )
    return bytes(content[: dice.randrange(len(content) + 1)] if dice.random() < 0.2 else content)


def exercise(content, dice):
    table = wire.session_table(
        content, "capture.max_open=64", f"capture.keep_headers={dice.random() < 0.2}"
    )
    list(
        capture_flows(
            Input.of_bytes("f", content),
            CONFIG,
            DIALECTS[dice.choice(["corrected", "cicids2017"])],
            PacketCounts(),
        )
    )
    if len(table):
        sessions = Sessions.from_table(table, CONFIG.mask)
        _ = (
            [bag.tokens(sessions) for bag in BAGS],
            _features(sessions),
            create("glance", 2).inputs(sessions),
            fields(sessions.payload[0].tobytes()),
        )


def main(rounds, *files):
    logging.disable(logging.WARNING)
    built, real = list(seeds()), [Path(file).read_bytes()[:30_000] for file in files]
    for number in range(int(rounds)):
        faulthandler.dump_traceback_later(200, exit=True)
        dice = random.Random(number)
        link, frames = dice.choice(built)
        # A damaged frame goes last as often as not, where reading past it leaves the buffer.
        frames = [damaged(frame, dice) for frame in frames[: dice.randint(1, len(frames))]]
        content = dice.choice([wire.pcap, wire.pcap, wire.pcapng])(frames, link)
        if dice.random() < 0.2:  # a mirror's copies, and times in any order
            content = wire.pcap([(dice.choice([0, 0, 0, 5, 9999]), f) for f in frames * 2], link)
        if dice.random() < 0.3:
            content = damaged(dice.choice(real or [content]), dice)
        try:
            with suppress(InputError):
                exercise(content, dice)
        except Exception as error:
            error.add_note(f"round {number}")
            raise
    print(f"{rounds} rounds passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
