"""Flow logs, as their makers write them."""

import gzip

import pytest

import flowsift
import logs
from flowsift.config import DataConfig
from flowsift.data.readers.tables import read_table
from flowsift.data.rows import Rows
from flowsift.data.times import start_times
from flowsift.errors import InputError
from flowsift.io.inputs import Input
from helpers import DATA, needs_data
from logs import FLOOD, ORDINARY, TARGET

FLOWS = ORDINARY + FLOOD
every_log = pytest.mark.parametrize("write", logs.WRITERS)


def table(text):
    source = Input.of_bytes("x.log", gzip.compress(text.encode()))
    return Rows.concatenate(list(read_table(source, DataConfig()))).table


@every_log
def test_each_flow_gets_one_row_with_its_ends_and_time(write, monkeypatch):
    monkeypatch.setattr("flowsift.data.readers.delimited.BLOCK_CHARACTERS", 50_000)
    rows = table(write(FLOWS))
    ends = zip(*(rows[name].to_pylist() for name in ("Src IP", "Src Port", "Dst IP")), strict=True)
    assert list(ends) == [(flow.src, str(flow.src_port), TARGET) for flow in FLOWS]
    assert set(rows["Protocol"].to_pylist()) == {"6"} and set(rows["dropped"].to_pylist()) == {""}
    assert start_times(rows, "") == pytest.approx([flow.time for flow in FLOWS], abs=1)


@every_log
def test_attacks_finds_the_flood_and_counts_its_packets(write, tmp_path):
    (tmp_path / "log").write_text(write(FLOWS))
    (found,) = flowsift.attacks(tmp_path / "log", sampling=10).itertuples()
    assert (found.target, found.vector) == (TARGET, "syn-flood")
    assert found.packets == pytest.approx(30_000, rel=0.05) and found.bytes == 40 * found.packets
    assert found.peak_pps == pytest.approx(10_000, rel=0.05)
    (tmp_path / "log").write_text(write(ORDINARY))
    assert flowsift.attacks(tmp_path / "log").empty


def test_a_flood_that_spans_blocks_is_one_incident(tmp_path, monkeypatch):
    monkeypatch.setattr("flowsift.data.readers.delimited.BLOCK_CHARACTERS", 50_000)
    monkeypatch.setattr("flowsift.data.targets.replay.BLOCK_ROWS", 500)
    (tmp_path / "conn.log").write_text(logs.zeek(FLOWS))
    assert flowsift.attacks(tmp_path)["packets"].tolist() == [pytest.approx(3000, rel=0.05)]


@pytest.mark.parametrize(
    ("write", "wanted"),
    [
        (logs.zeek, {"conn_state=s0", "history=resp H", "service=http", "orig_ip_bytes"}),
        (logs.zeek_json, {"conn_state=s0", "history=orig A", "orig_ip_bytes"}),
        (logs.nprobe, {"client_tcp_flags=A", "server_tcp_flags=S", "min_ip_pkt_len"}),
        (logs.argus, {"state=dst S", "state=src P", "tot_bytes"}),
    ],
)
def test_states_and_flags_are_categories_and_identifiers_stay_out(write, wanted, tmp_path):
    (tmp_path / "log").write_text(write(FLOWS))
    rows = flowsift.read(tmp_path / "log", settings=["data.target_features=never"])
    assert wanted <= set(rows) and rows.filter(regex="(?i)addr|port|uid|start|^ts$").shape[1] == 0
    for name in filter(lambda name: "=" in name, wanted):
        assert rows.groupby("label")[name].mean().sort_values().tolist() == [0, 1]


def test_a_log_keeps_its_own_key():
    assert table(logs.zeek(FLOWS))["uid"][1].as_py() == "C1"
    assert table(logs.suricata(FLOWS))["flow_id"][1].as_py() == str(2**52 + 1)


def test_logs_joined_end_to_end_and_a_last_line_cut_short():
    text = logs.zeek(ORDINARY) + logs.zeek(ORDINARY).partition("#close")[0][:-30]
    assert table(text)["dropped"].to_pylist() == [""] * 399 + ["line cut short"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (logs.zeek(ORDINARY).replace("conn_state", "query"), "only conn.log holds flows"),
        (logs.zeek(ORDINARY) + logs.zeek(ORDINARY).replace("service", "x"), "columns change"),
        (logs.zeek_json(ORDINARY) + '{"orig_pkts": "many"}', "a record cannot be read"),
        (logs.nfdump_json(ORDINARY)[:-40], "the last record is cut short"),
        ('{"hello": 1}', "this JSON is not Zeek's"),
    ],
    ids=range(5),
)
def test_a_bad_log_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=f"x.log: .*{message}"):
        table(text)


def test_nfcapd_s_file_gets_the_command_that_converts_it():
    with pytest.raises(InputError, match="nfdump -r 'a b' -o json"):
        read_table(Input.of_bytes("a b", b"\x0c\xa5\x01\0"), DataConfig())


@needs_data
def test_the_public_logs():
    found = flowsift.attacks(DATA / "logs/iot23-conn.log.labeled.xz")
    assert {"123.59.209.185", "71.61.66.148"} <= set(found["target"])
    assert flowsift.attacks(sorted((DATA / "logs").glob("ctu-*"))).empty
