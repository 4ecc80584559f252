import gzip
import struct

import numpy as np
import pandas as pd
import pytest

import flowsift
import wire
from flowsift.config import Config
from flowsift.data.labels.rules import Rules, _names_file
from flowsift.errors import InputError, LimitError
from flowsift.workflows.training_data import read_training_data


def capture(path, *packets):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(wire.pcap(packets or wire.conversation(path.name.encode())))


def test_the_label_is_the_first_folder_whatever_lies_below(tmp_path):
    for path in (
        "in/mail/2026/jan/a.pcap",
        "in/mail/b",
        "in/chat/c.pcapng",
        "in/chat/.hidden.pcap",
    ):
        capture(tmp_path / path)
    (tmp_path / "in/files.csv").write_text("a,b\n")
    assert flowsift.prepare(tmp_path / "in", tmp_path / "out")["classes"] == {"chat": 1, "mail": 2}
    assert flowsift.prepare([tmp_path / "in/chat", tmp_path / "in/mail/b"], tmp_path / "out")[
        "classes"
    ] == {"chat": 1, "mail": 1}
    capture(tmp_path / "in/stray.pcap")
    with pytest.raises(InputError, match=r"stray\.pcap: .*no class's folder"):
        flowsift.prepare(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("method", ["ensemble", "elm"])
def test_rules_by_address_port_and_time(tmp_path, method):
    def talk(at, client, port):
        packets = wire.conversation(b"x", client=client, ports=(40000 + at, port))
        return [(at, packets[0]), *packets[1:]]

    capture(
        tmp_path / "day.pcap",
        *talk(0, "172.16.0.1", 80),
        *talk(100, "172.16.0.1", 80),
        *talk(101, "172.16.0.1", 22),
        *talk(102, "10.0.0.1", 80),
        *talk(103, "10.0.0.1", 25),
    )
    (tmp_path / "rules.csv").write_text(
        "Label;Source IP;Destination"
        " Port;protocol;start;end\nDDoS;172.16.0.0/24;80;tcp;2023-11-14T19:14:00-03:00;2023-11-14"
        " 22:20:00\n\nBENIGN;;22-24;;;\nBENIGN;;80;;;\n"
    )
    result = flowsift.prepare(
        tmp_path / "day.pcap",
        tmp_path / "out",
        settings={"data.labels": str(tmp_path / "rules.csv")},
        method=method,
    )
    assert (result["classes"], result["dropped"]) == ({"BENIGN": 3, "DDoS": 1}, {"no label": 1})


def test_an_ambiguous_time_in_a_rule_is_refused(tmp_path):
    (tmp_path / "rules.csv").write_text("label,start\nDDoS,03/07/2017 10:00\n")
    with pytest.raises(InputError, match="rule 1: '03/07/2017 10:00' could have the day"):
        Rules.load(str(tmp_path / "rules.csv"))


@pytest.mark.parametrize(
    ("data", "file", "labels"),
    [
        ("vpn", "vpn_skype_files1a.pcap", "skype file-transfer vpn"),
        ("vpn", "AIMchat1.pcapng", "aim chat non-vpn"),
        ("vpn", "gmailchat2.pcapng", "gmail chat non-vpn"),
        ("vpn", "vpn_bittorrent.pcap", "torrent p2p vpn"),
        ("vpn", "sftpDown1.pcapng", "sftp file-transfer non-vpn"),
        ("vpn", "hangouts_video2a.pcapng", "hangouts voip non-vpn"),
        ("vpn", "torYoutube1.pcap", "tor streaming tor"),
        ("tor", "VOIP_gate_Skype_Audio.pcap", "skype voip tor"),
        ("tor", "MAIL_gate_POP_filetransfer.pcap", "pop email tor"),
        ("tor", "AUDIO_tor_spotify2.pcap", "spotify audio tor"),
        ("tor", "Vimeo_Workstation.pcap", "vimeo video non-tor"),
        ("tor", "SFTP_filetransfer.pcap", "sftp file-transfer non-tor"),
    ],
)
def test_the_bundled_iscx_tables(data, file, labels):
    tables = (
        Rules.load(f"iscx-{data}-{task}").rules
        for task in ("application", "category", "encapsulation")
    )
    assert [
        next(
            rule["label"]
            for rule in rules
            if _names_file(rule.get("pattern", "*"), f"/gate/{file}".casefold())
        )
        for rules in tables
    ] == labels.split()


def test_idx_rows(tmp_path):
    rows = np.zeros((3, 784), np.uint8)
    hello = wire.client_hello("idx.example")[:784]
    rows[0, : len(hello)], rows[1, :2] = list(hello), 7
    (tmp_path / "x-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 3, 28, 28) + rows.tobytes())
    )
    (tmp_path / "x-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 3) + b"\0\1\1")
    (tmp_path / "classes.txt").write_text("web\r\nother\r\n")
    frame = flowsift.read(tmp_path)
    assert frame[["label", "server_name"]].values.tolist() == [
        ["web", "idx.example"],
        ["other", ""],
    ]
    (tmp_path / "x-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + b"\0\1")
    with pytest.raises(InputError, match="2 labels for 3 rows"):
        flowsift.read(tmp_path)


@pytest.mark.parametrize(
    ("treatment", "expected"),
    [
        ("keep", {"a": 4, "b": 4}),
        ("drop", {"a": 2, "b": 2}),
        ("class", {"a": 2, "b": 2, "background": 4}),
    ],
)
def test_background_servers(tmp_path, treatment, expected):
    for label in "ab":
        hosts = [f"{label}.example", "updates.example"] * 2
        capture(
            tmp_path / label / "c.pcap",
            *(
                packet
                for port, host in enumerate(hosts, 4000)
                for packet in wire.conversation(wire.client_hello(host), ports=(port, 443))
            ),
        )
    assert (
        flowsift.read(tmp_path, settings={"data.background": treatment})["label"]
        .value_counts()
        .to_dict()
        == expected
    )


def test_one_emptied_class_among_very_many_is_left_out_with_a_warning(tmp_path, caplog):
    capture(tmp_path / "quiet/c.pcap", *wire.conversation(b"mid-stream")[3:])
    for number in range(19):
        capture(tmp_path / f"{number}/{number}.pcap")
    with pytest.raises(InputError, match="class 'quiet' has no usable rows"):
        flowsift.read(tmp_path)
    capture(tmp_path / "19/19.pcap")
    assert flowsift.read(tmp_path)["label"].nunique() == 20 and "'quiet'" in caplog.text


def rule_starting(folder, time):
    (folder / "rules.csv").write_text(f"label;start;Notes\nDDoS;{time};from the log\n")
    return Rules.load(str(folder / "rules.csv")).rules


@pytest.mark.parametrize(
    "time",
    [
        "2017-07-13 15:56",
        "13/07/2017 15:56:00",
        "7/13/2017 3:56 PM",
        "13.07.2017 12:56 -03:00",
        "2017/07/13 15:56",
        "13 Jul 2017 15:56",
    ],
)
def test_a_rule_s_time_as_a_spreadsheet_writes_it(tmp_path, time):
    assert rule_starting(tmp_path, time) == [{"label": "DDoS", "start": 1499961360}]


def test_a_rule_s_numbers_as_pandas_writes_them(tmp_path):
    (tmp_path / "rules.csv").write_text("label,dst_port,protocol\nweb,80.0,6.0\n")
    (rule,) = Rules.load(str(tmp_path / "rules.csv")).rules
    assert (rule["dst_port"], rule["protocol"]) == (range(80, 81), 6)


def test_a_rule_s_time_needs_its_date(tmp_path):
    with pytest.raises(InputError, match="rule 1: '15:56' is not a time"):
        rule_starting(tmp_path, "15:56")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("web,80\nExported on Monday", "rule 2: 'Exported on Monday' alone could be a note"),
        ("web,80\nRemote access,\nssh,22", "rule 3 can never apply, since 'Remote access'"),
    ],
)
def test_a_stray_note_does_not_become_the_label_of_every_row(tmp_path, lines, message):
    (tmp_path / "rules.csv").write_text(f"label,dst_port\n{lines}\n")
    with pytest.raises(InputError, match=message):
        Rules.load(str(tmp_path / "rules.csv"))


def test_notes_that_can_change_no_label_are_allowed(tmp_path):
    (tmp_path / "rules.csv").write_text("label,dst_port\n# Ours\nweb,80\nother,\nEnd of table\n")
    labels = [rule["label"] for rule in Rules.load(str(tmp_path / "rules.csv")).rules]
    assert labels[:2] == ["web", "other"]


def with_rules(folder, lines):
    (folder / "rules.csv").write_text(f"label,pattern,dst_port,start,end\n{lines}\nBENIGN,,,,\n")
    return {"data.labels": str(folder / "rules.csv")}


def day(path, *ports):
    """Sessions to these ports, at 22:13 UTC."""
    talks = (wire.conversation(f"{path}{port}".encode(), ports=(40000, port)) for port in ports)
    capture(path, *(packet for talk in talks for packet in talk))
    return path


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("DDoS,,80,2023-11-14 19:00,2023-11-14 19:30", "but would in another time zone"),
        ("DDoS,,80,2022-11-14 22:00,2022-11-14 22:30", "Mend it"),
        ("DDoS,,8080,,", "Mend it"),
        ("DDoS,fridya*,,,", "no file is named like 'fridya"),
    ],
)
def test_a_rule_that_meets_no_row_is_refused(tmp_path, rule, message):
    source = day(tmp_path / "friday.pcap", 22, 80)
    settings = with_rules(tmp_path, f"Scan,,22,,\n{rule}")
    for command in (flowsift.read, lambda *a, **k: flowsift.prepare(*a, tmp_path / "set", **k)):
        with pytest.raises(
            InputError, match=rf"rules.csv: rule 2 \(DDoS\) meets no row.*{message}"
        ):
            command(source, settings=settings)


def test_a_rule_may_be_met_by_any_one_file_or_by_the_test_rows(tmp_path):
    first, second = day(tmp_path / "a.pcap", 22, 25), day(tmp_path / "b.pcap", 80)
    settings = with_rules(tmp_path, "Scan,,22,,\nDDoS,,80,,\nDDoS,other-day*,,,")
    for resumed in (0, 2):
        result = flowsift.prepare([first, second], tmp_path / "set", settings=settings)
        assert (len(result["classes"]), result["resumed"]) == (3, resumed)
    assert read_training_data(first, Config().updated(settings), second).test.classes == ["DDoS"]


def test_a_bundled_table_names_files_that_one_need_not_have(tmp_path):
    files = [day(tmp_path / name, 80) for name in ("AIMchat1.pcap", "vpn_bittorrent.pcap")]
    rows = flowsift.read(files, settings={"data.labels": "iscx-vpn-category"})
    assert rows["label"].tolist() == ["chat", "p2p"]


def test_rows_to_score_need_not_meet_every_rule(tmp_path, apps):
    source = day(tmp_path / "a.pcap", 22, 25)
    settings = with_rules(tmp_path, "ssh,,22,,\nDDoS,,80,,")
    assert flowsift.evaluate(apps["model"], source, settings=settings)["rows"] == 2
    settings = with_rules(tmp_path, "ssh,,22,2023-11-14 19:00,2023-11-14 19:30")
    with pytest.raises(InputError, match="another time zone"):
        flowsift.evaluate(apps["model"], source, settings=settings)


@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("Timestamp", ["14/11/2023 22:13", "14/11/2023 23:13"]),
        ("Timestamp", ["2023-11-14T19:13:20-03:00", "2023-11-14T23:13:20Z"]),
        ("ts", [1700000000.5, 1700003600.5]),
        ("start", [1700000000500, 1700003600500]),
    ],
)
def test_rules_label_a_table_and_its_data_set(tmp_path, heading, times):
    table = pd.DataFrame({heading: times * 2, "dport": [80, 80, 22, 22], "size": [1, 2, 3, 4]})
    table.to_csv(tmp_path / "bare.csv", index=False)
    table.assign(label="old").to_csv(tmp_path / "t.csv", index=False)
    flowsift.prepare(tmp_path / "t.csv", tmp_path / "set")
    settings = with_rules(tmp_path, "DDoS,,80,2023-11-14 22:00,2023-11-14 22:30")
    for source in ("bare.csv", "t.csv", "set"):
        labels = flowsift.read(tmp_path / source, settings=settings)["label"]
        assert labels.tolist() == ["DDoS", "BENIGN", "BENIGN", "BENIGN"]
    table.drop(columns="dport").to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(InputError, match=r"bare\.csv: .*asks for dst_port"):
        flowsift.read(tmp_path / "bare.csv", settings=settings)


def test_a_table_of_rules_has_a_limit(tmp_path):
    (tmp_path / "r.csv").write_bytes(gzip.compress(b"label,dst_port\n" + b"a,1\n" * 2_000_000, 1))
    with pytest.raises(LimitError, match="rules are limited to 2 MiB"):
        Rules.load(str(tmp_path / "r.csv"))
