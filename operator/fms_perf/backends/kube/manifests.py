"""The objects of one trial. `render` prints what the backend creates."""

import base64
import functools
import hashlib
import io
import json
import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path

from fms_perf.backends.kube import carried, heartbeat, mirrors, pods, privileges, resources, runtimes, sizing, text
from fms_perf.backends.kube.kinds import KINDS, Kind
from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError
from fms_perf.plan.launch import Launch

_PULL_ALLOWANCE = 1800
"""Seconds added to the pod's own deadline, which counts the image pull and matters only when we are gone."""
_CONFIG_MAP_LIMIT = 1 << 20
_UNPACKER = "fmsperf_unpack.py"


@dataclass(frozen=True)
class Origin:
    """On whose behalf jobs are made."""

    benchmark: str
    run: str | None = None
    """None for jobs that are applied by hand."""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """What has been learnt of the cluster. `render` knows none of it."""

    backend: str | None = None
    runtime: runtimes.Runtime | None = None
    user: int | None = None
    """The uid to run as, on a cluster that assigns none."""
    bounds: sizing.Bounds = field(default_factory=sizing.Bounds)
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By node, those that our earlier pods on it selected."""
    as_written: bool = False
    """The namespace admits a copied job's pod without our restrictions."""


_UNKNOWN = Site()


@dataclass(frozen=True)
class Manifests:
    kind: Kind
    job: Object
    children: list[Object]
    """What the job needs, the ConfigMap first. They have its name."""
    pod: Object

    @property
    def objects(self) -> list[Object]:
        return [*self.children, self.job]


def label_value(value: str) -> str:
    """The text itself where it can be a label's value, else its beginning and a hash."""
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value, re.ASCII):
        return value
    stem = re.sub("[^A-Za-z0-9]+", "-", value)[:50]
    return f"{stem}-{hashlib.sha256(value.encode()).hexdigest()[:12]}".lstrip("-")


@functools.cache
def _entrypoint() -> tuple[dict[str, str], dict[str, str]]:
    """A ConfigMap's `data` and `binaryData`. The same sources always give the same bytes."""
    folder, archive = Path(str(files("fms_perf") / "entrypoint")), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name in sorted(str(file.relative_to(folder)) for file in folder.rglob("*.py")):
            zipped.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
    unpacker = (folder / _UNPACKER).read_text(encoding="utf-8")
    return {_UNPACKER: unpacker}, {"entrypoint.zip": base64.b64encode(archive.getvalue()).decode()}


def build(name: str, launch: Launch, origin: Origin, site: Site = _UNKNOWN, *, fetch: bool = False) -> Manifests:
    """With `fetch`, a batch Job of one pod without a GPU that only fills the cache, or else only starts."""
    spec, workload = launch.spec, launch.workload
    kind = KINDS["job" if fetch else site.backend or spec.backend_name]
    if spec.cluster.training_runtime and not fetch and not site.runtime:
        raise UsageError("cluster.trainingRuntime needs the trainjob backend and a cluster to ask, so not `render`.")
    gpus, nodes = (0, 1) if fetch else (workload.gpus, workload.nodes)
    labels = {
        resources.MANAGED_BY: "fms-perf",
        resources.BENCHMARK: label_value(origin.benchmark),
        **({resources.RUN: label_value(origin.run)} if origin.run else {}),
        resources.JOB: name,
        **origin.labels,
    }
    queued = {resources.QUEUE: spec.cluster.queue} if spec.cluster.queue else {}
    amounts = sizing.defaults(gpus, pods.stated_resources(spec.pod_template), site.bounds)
    amounts["limits"] |= spec.cluster.gpu_limits(gpus)
    values = {
        "name": name,
        "labels": labels,
        "job_labels": labels | queued,
        "annotations": {"fms-perf.dev/variant": launch.variant.name},
        "by_hand": origin.run is None,
        "user": site.user,
        "restricted": privileges.is_restricted(spec, as_written=site.as_written or origin.run is None),
        "copied": bool(workload.origin),
        "patience": str(heartbeat.PATIENCE),
        "resources": amounts,
        "cluster": spec.cluster,
        "container": kind.container,
        "image": launch.image,
        "replication": repr(float(workload.dataset.replication)).removesuffix(".0"),
        "deadline": min(math.ceil(spec.decision.timeout) + _PULL_ALLOWANCE, 2**31 - 1),
        "gpus": gpus,
        "gpu_taint": f"{spec.cluster.gpu_resource.rpartition('/')[0] or 'nvidia.com'}/gpu",
        "processes": max(1, gpus),
        "nodes": nodes,
        "rendezvous": kind.backend == "job" and nodes > 1,  # the other kinds' controllers see to it
        "gated": launch.gate is not None,
        "fetch": fetch,
    }
    pod = pods.customised(text.fill("pod", **values)[0], spec.pod_template)
    # Kueue on OpenShift AI manages no batch Jobs, but it does manage pods. Where it manages both, the Job counts.
    pods.set_labels(pod, labels | (queued if kind.backend == "job" and not fetch else {}))
    if fetch:
        pods.drop_devices(pod)
        if not spec.cluster.cache_claim:
            pod["spec"]["containers"][0]["command"] = ["python", "--version"]
    else:
        mirrors.confine(pod, workload, json.dumps(labels))
    pods.check_gpus(pod, spec.cluster.gpu_resource, gpus)
    if launch.nodes:
        pods.pin(pod, launch.nodes, site.node_labels)
    if nodes > 1:
        pods.spread(pod, name)
    if origin.run and spec.decision.parallel > 1:
        pods.keep_lane(pod, labels[resources.RUN], launch.lane)
    if values["rendezvous"]:
        pod["spec"]["subdomain"] = name

    # Users' text travels in a file: in a command or a variable, Kubernetes would expand its $(NAME) and $$.
    unpacker, sources = _entrypoint()
    data = {"settings.json": json.dumps(launch.settings(), indent=2, ensure_ascii=False) + "\n", **unpacker}
    data |= carried.mount(pod, spec.cluster.config_maps, name)
    if (size := sum(len(content.encode()) for content in (data | sources).values())) > _CONFIG_MAP_LIMIT:
        raise UsageError(f"The workload takes {size} bytes, but a ConfigMap holds 1 MiB. Put large inputs on a volume.")
    *children, job = text.fill("configmap", files=data, sources=sources, **values) + text.fill(
        kind.backend, pod=pod, **values
    )
    if site.runtime and not fetch:
        kind, children = replace(kind, own_runtime=False), children[:1]
        job = runtimes.train_job(job, pod, spec.pod_template, site.runtime)
    return Manifests(kind, job, children, pod)
