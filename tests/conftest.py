import os
import random

import pytest
from hypothesis import settings

import flowsift
import wire
from helpers import QUICK_ELM, SAMPLE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "FLOWSIFT_TOKEN"):
    os.environ.pop(name, None)
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_OFFLINE": "1",
    "RAY_worker_niceness": "0",  # or the other test process would starve Ray's workers
    "OMP_WAIT_POLICY": "passive",  # two test processes share the cores, so no thread may spin
}


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    os.environ["FLOWSIFT_HOME"] = str(folder := tmp_path_factory.mktemp("home"))
    return folder


@pytest.fixture(scope="session")
def apps(tmp_path_factory):
    """The result of training the ensemble on the sample."""
    return flowsift.train(SAMPLE / "apps", tmp_path_factory.mktemp("models") / "apps")


@pytest.fixture(scope="session")
def ddos(tmp_path_factory):
    """The result of training the ELM on the sample."""
    return flowsift.train(
        SAMPLE / "flows.csv.xz",
        tmp_path_factory.mktemp("models") / "ddos",
        settings=[*QUICK_ELM, "cluster.workers=1"],
    )


@pytest.fixture(scope="session")
def devices(tmp_path_factory):
    """A model of two devices that judges by host, and a capture of one of them and a stranger."""
    from flowsift.config import load_config
    from flowsift.io.storage import Location
    from flowsift.models.kinds import fit_model
    from flowsift.models.store import PackedModel
    from flowsift.workflows.training_data import read_training_data

    folder, dice = tmp_path_factory.mktemp("devices"), random.Random(0)

    def traffic(device, client):
        greetings = [f"HELLO I am a {device}, a {device[::-1]}"] * 2 + ["What is the time?"] * 3
        return [
            packet
            for port, greeting in enumerate(greetings, 4000)
            for packet in wire.conversation(
                greeting.encode(), dice.randbytes(8), client=client, ports=(port, 80)
            )
        ]

    def save(name, packets):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(wire.pcap(packets))

    for device in ("ceiling-lamp", "water-kettle"):
        for run in range(20):
            save(f"known/{device}/{run}.pcap", traffic(device, "10.0.0.1"))
    save("new/door-camera/1.pcap", camera := traffic("door-camera", "10.0.0.9"))
    save("both.pcap", traffic("ceiling-lamp", "10.0.0.2") + camera)
    config = load_config("fast", ["ensemble.unknown_by=host", "ensemble.epochs=1"])
    model = fit_model(read_training_data(folder / "known", config).split(), config)
    model.training["background"] = []
    PackedModel.of(model).write(Location.of(folder / "devices"))
    return folder


@pytest.fixture(scope="session")
def sample_sessions():
    from flowsift.config import Config
    from flowsift.workflows.training_data import read_training_data

    return read_training_data(SAMPLE / "apps", Config())


@pytest.fixture(scope="session")
def sample_flows():
    from flowsift.config import Config
    from flowsift.workflows.training_data import read_training_data

    return read_training_data(SAMPLE / "flows.csv.xz", Config().updated(QUICK_ELM))
