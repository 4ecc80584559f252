import pyarrow as pa

import flowsift
from flowsift.models.sessions.streams import HostVerdicts


def table(file, *rows):
    addresses, scores = zip(*rows, strict=True)
    return pa.table(
        {
            "file": [file] * len(rows),
            "src_ip": addresses,
            "unknown": [False] * len(rows),
            "strangeness": pa.array(scores, pa.float32()),
        }
    )


def flags(*tables):
    verdicts = HostVerdicts(None, 0.1)
    final = [each for table in tables for each in verdicts.push(table)] + verdicts.close()
    return [each["unknown"].to_pylist() for each in final]


def test_a_host_is_judged_on_a_whole_file_and_on_no_other():
    assert flags(
        table("a", ("10.0.0.1", -0.5), ("10.0.0.2", 0.5)),
        table("a", ("10.0.0.1", 1), ("10.0.0.2", -1), ("10.0.0.1", None)),
        table("b", ("10.0.0.1", -0.1)),
    ) == [[True, False, True, False, False], [False]]


def test_hosts_without_an_address_are_not_taken_for_one():
    for address in ("0.0.0.0", "::", ""):
        assert flags(table("a", (address, 1), (address, -0.5))) == [[True, False]]


def test_a_file_with_nothing_to_judge():
    assert flags(table("a", ("10.0.0.1", None))[:0], table("a", ("10.0.0.1", None))) == [[False]]


def test_a_new_device_s_ordinary_sessions_are_flagged_with_its_strange_ones(devices):
    for by, share in (("host", 1), ("session", 0.4)):
        settings = [f"ensemble.unknown_by={by}", "ensemble.context=false"]
        rows = flowsift.classify(devices / "devices", devices / "both.pcap", settings=settings)
        assert {host["host"]: host["unknown"] for host in rows.attrs["hosts"]} == {
            "10.0.0.2": 0,
            "10.0.0.9": share,
        }
        assert ("strangeness" in rows) == (by == "host")
        scored = flowsift.evaluate(devices / "devices", devices / "new", settings=settings)
        assert scored["unknown"]["flagged"] == share
