"""Examining one node of each kind in a cluster."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError

from cluster.doctor.examination import Check, Examination, examine
from cluster.run.config import Config
from cluster.runtime.inspection import find_problem
from cluster.runtime.nodes import PREPARE_SECONDS, as_node, pinned
from cluster.runtime.placement import Node, learner_threads
from cluster.runtime.supervision import describe
from learner.inference import choose_path
from selfplay_common.errors import InputError

INSPECT_SECONDS = 120


def examine_cluster(
    config: Config, files: Mapping[str, bytes], seconds: float
) -> dict[tuple[Node, ...], Examination]:
    """Examine one node of each kind, and return the findings by the nodes of that kind.

    Nodes are of one kind if their cores, GPUs, instruction set and any fault are the same.
    """
    listed = {as_node(facts): facts for facts in ray.nodes() if facts["Alive"]}
    if not (nodes := [node for node in listed if node.cpus or node.gpus]):
        raise InputError("the cluster has no CPUs: start a worker node")
    problems = {node: _on(node, find_problem, sys.version_info[:2]) for node in nodes}
    paths = {node: _on(node, choose_path) for node in nodes}
    kinds = defaultdict(list)
    for node in nodes:
        cards = [name for name in listed[node]["Resources"] if name.startswith("accelerator_type:")]
        try:
            problem = ray.get(problems[node], timeout=INSPECT_SECONDS)
            path = None if problem else ray.get(paths[node], timeout=INSPECT_SECONDS)
        except RayError as error:
            problem, path = f"its inspection {describe(error)}", None
        kinds[problem, path, node.cpus, node.gpus, *cards].append(node)

    available, visits, findings = available_resources_per_node(), {}, {}

    def free(node: Node) -> Node:
        left = available.get(node.id, {})
        return replace(node, cpus=int(left.get("CPU", 0)), gpus=int(left.get("GPU", 0)))

    for (problem, *_), alike in kinds.items():
        findings[kind := tuple(alike)] = Examination([Check("installation", False, str(problem))])
        if not problem:
            node = max(alike, key=lambda node: (free(node).gpus, free(node).cpus))
            visits[kind] = _visit(node, free(node), config, files, seconds)
    for kind, (idle, visit) in visits.items():
        try:
            found = ray.get(visit, timeout=PREPARE_SECONDS)
        except RayError as error:
            found = Examination([Check("examination", False, f"it {describe(error)}")])
        findings[kind] = replace(found, checks=[idle, *found.checks])
    return findings


def _visit(
    node: Node, free: Node, config: Config, files: Mapping[str, bytes], seconds: float
) -> tuple[Check, Any]:
    """Begin an examination on what other jobs leave of `node`, or else on one borrowed core."""
    cpus, gpus = min(free.cpus, learner_threads(config, on_gpu=False)), min(free.gpus, 1)
    detail = f"{free.cpus} CPUs and {free.gpus} GPUs of {node.address} are free to be timed"
    visit = _on(node, examine, config, files, free, seconds, num_cpus=cpus, num_gpus=gpus)
    return Check("idle", free == node, detail), visit


def _on(node: Node, function: Any, *arguments: Any, **needs: int) -> Any:
    options: dict[str, Any] = {"num_cpus": 0, "max_retries": 0, **needs}
    return ray.remote(scheduling_strategy=pinned(node), **options)(function).remote(*arguments)
