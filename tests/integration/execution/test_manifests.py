"""The KubeRay manifests and the Serve configs, against their schemas."""

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from flowsift_serving.graph import build
from helpers import ROOT

TEXT, COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}


def fields(required, **optional):
    properties = required | optional
    return {"properties": properties, "required": list(required), "additionalProperties": False}


# The part of KubeRay's ray.io/v1 API that the manifests use; its own schemas are on no registry.
GROUP = {"template": {}, "rayStartParams": {"type": "object", "additionalProperties": TEXT}}
WORKERS = GROUP | {"groupName": TEXT, "minReplicas": COUNT, "maxReplicas": COUNT}
CLUSTER = fields(
    {"headGroupSpec": fields(GROUP)},
    rayVersion=TEXT,
    enableInTreeAutoscaling={"type": "boolean"},
    authOptions=fields({"mode": {"enum": ["token", "disabled"]}}),
    workerGroupSpecs={"type": "array", "items": fields(WORKERS, replicas=COUNT)},
)
SPECS = {
    "RayJob": fields(
        {"entrypoint": TEXT, "rayClusterSpec": CLUSTER},
        backoffLimit=COUNT,
        shutdownAfterJobFinishes={"type": "boolean"},
    ),
    "RayService": fields({"serveConfigV2": TEXT, "rayClusterConfig": CLUSTER}),
}


def manifest(kind):
    return yaml.safe_load((ROOT / f"jobs/kuberay/{kind.lower()}.yaml").read_text())


@pytest.mark.parametrize("kind", SPECS)
def test_a_manifest_fits_kuberay_s_api(kind):
    written, head = manifest(kind), {"apiVersion": {"const": "ray.io/v1"}, "kind": {"const": kind}}
    jsonschema.validate(written, fields(head | {"metadata": {}, "spec": SPECS[kind]}))
    cluster = written["spec"].get("rayClusterSpec") or written["spec"]["rayClusterConfig"]
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert cluster["authOptions"]["mode"] == "token"
    can_grow = any(each["maxReplicas"] > each["replicas"] for each in cluster["workerGroupSpecs"])
    assert can_grow == cluster.get("enableInTreeAutoscaling", False)
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": written["metadata"]}
        version = kubernetes_validate.latest_version()
        kubernetes_validate.validate(pod | group["template"], version, strict=True)


def test_the_serve_configs_fit_ray_s_schema():
    in_service = manifest("RayService")["spec"]["serveConfigV2"]
    for text in (in_service, (ROOT / "serving/config.yaml").read_text()):
        (application,) = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
        assert application.import_path == "flowsift_serving.graph:build" and build(application.args)
