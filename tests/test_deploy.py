"""The image and the RayJob, as far as they can be checked with no Docker engine or Kubernetes."""

import shlex
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml
from docker.utils.build import exclude_paths
from dockerfile_parse import DockerfileParser
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)

from cluster.environment import OFFLINE_MLFLOW, OFFLINE_RAY
from cluster.tracking.store import sqlite_path
from selfplay.cli.main import app

ROOT = Path(__file__).parents[1]
CLAIM, JOB = yaml.safe_load_all((ROOT / "deploy" / "rayjob.yaml").read_text())
CLUSTER = JOB["spec"]["rayClusterSpec"]
HEAD, WORKERS = CLUSTER["headGroupSpec"], CLUSTER["workerGroupSpecs"]
PODS = [group["template"]["spec"] for group in (HEAD, *WORKERS)]


@pytest.fixture
def image():
    with (ROOT / "deploy" / "Dockerfile").open("rb") as file:
        yield DockerfileParser(fileobj=file)


def instructions(image, kind):
    return [step["value"] for step in image.structure if step["instruction"] == kind]


def test_the_image_turns_off_every_call_to_an_outside_host(image):
    assert image.envs.items() >= (OFFLINE_MLFLOW | OFFLINE_RAY).items()
    marker = f'echo "{{}}" > {image.envs["HOME"]}/ray_bootstrap_config.yaml'
    assert any(marker in command for command in instructions(image, "RUN"))


def test_the_image_finds_the_driver_that_gke_mounts(image):
    assert "/usr/local/nvidia/lib64" in image.envs["LD_LIBRARY_PATH"].split(":")
    assert image.envs["PATH"].endswith(":/usr/local/nvidia/bin")


def test_the_images_commands_parse_and_install_the_tested_releases(image):
    commands = instructions(image, "RUN")
    checked = subprocess.run(["sh", "-n"], input="\n".join(commands), text=True, timeout=10)
    assert checked.returncode == 0
    installs = [shlex.split(command) for command in commands if command.startswith("pip ")]
    assert all("--constraint" in words for words in installs)
    assert any("ray[default]" in words for words in installs)
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_the_build_context_has_what_the_wheel_needs_and_no_runs(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", "constraints.txt", project["project"]["readme"]} | {
        file.relative_to(ROOT).as_posix()
        for package in packages
        for file in (ROOT / package).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    unwanted = {".venv/bin/python", ".git/HEAD", "runs/default/run.json", "mlflow.db"}
    for name in needed | unwanted:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    sent = exclude_paths(str(tmp_path), [line for line in lines if not line.startswith("#")])
    assert needed <= sent and not unwanted & sent


def test_the_claim_and_the_pods_fit_the_strict_kubernetes_schema():
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec} for spec in PODS]
    for resource in (CLAIM, *pods):
        assert kubernetes_validate.validate(resource, "1.33", strict=True) == "1.33"
    with pytest.raises(kubernetes_validate.ValidationError, match="volume"):
        misspelt = pods[0] | {"spec": PODS[0] | {"volume": []}}
        kubernetes_validate.validate(misspelt, "1.33", strict=True)


def test_every_pod_runs_one_image_as_its_user_and_needs_the_token(image):
    (user,) = instructions(image, "USER")
    users = {"{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) for pod in PODS}
    assert users == {user} and not user.startswith("0:")
    assert len({container["image"] for pod in PODS for container in pod["containers"]}) == 1
    assert CLUSTER["authOptions"]["mode"] == "token"


def test_work_is_scheduled_on_a_cpu_and_a_gpu_group_and_not_on_the_head():
    assert HEAD["rayStartParams"]["num-cpus"] == "0"
    limits = [pod["containers"][0]["resources"]["limits"] for pod in PODS]
    assert ["nvidia.com/gpu" in limit for limit in limits] == [False, False, True]
    assert all(each["minReplicas"] <= each["replicas"] <= each["maxReplicas"] for each in WORKERS)


def entrypoint():
    program, name, *arguments = shlex.split(JOB["spec"]["entrypoint"])
    assert (program, name) == ("selfplay", "train")
    return typer.main.get_command(app).commands[name].make_context(name, arguments).params


def test_rays_autoscaler_can_grow_the_cluster_from_no_workers_to_the_runs_share():
    resource = {"metadata": {"name": "selfplay", "namespace": "default"}, "spec": CLUSTER}
    kinds = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"].values()
    assert CLUSTER["enableInTreeAutoscaling"] and not any(kind["min_workers"] for kind in kinds)
    assert CLUSTER["autoscalerOptions"]["version"] == "v2"
    asked = dict(override.split("=") for override in entrypoint()["overrides"])
    for key, name in (("cluster.share.cpus", "CPU"), ("cluster.share.gpus", "GPU")):
        most = sum(kind["max_workers"] * kind["resources"].get(name, 0) for kind in kinds)
        assert 0 < int(asked[key]) <= most


def test_a_retry_finds_the_run_and_the_mlflow_store_on_the_heads_volume():
    options = entrypoint()
    assert options["address"] == "auto"

    (container,), (volume,) = PODS[0]["containers"], PODS[0]["volumes"]
    (mount,) = container["volumeMounts"]
    assert mount["name"] == volume["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    for path in (Path(options["run_dir"]), sqlite_path(variables["MLFLOW_TRACKING_URI"])):
        assert path.is_relative_to(mount["mountPath"])
    assert JOB["spec"]["backoffLimit"] > 0
