import os

import pytest
from hypothesis import settings

import flowsift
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
def sample_sessions():
    from flowsift.config import Config
    from flowsift.workflows.loading import load

    return load(SAMPLE / "apps", Config())


@pytest.fixture(scope="session")
def sample_flows():
    from flowsift.config import Config
    from flowsift.workflows.loading import load

    return load(SAMPLE / "flows.csv.xz", Config().updated(QUICK_ELM))
