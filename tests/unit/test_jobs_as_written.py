"""--from takes a job in the forms in which people write it, and names the field where it cannot."""

import copy
import json

import pytest

from fms_perf.backends.kube import manifests, runtimes
from fms_perf.errors import UsageError
from fms_perf.jobs import convert, source
from fms_perf.judge.rules.unused import unused_packages
from fms_perf.plan.launch import Launch
from fms_perf.trial import Measurement, Slot
from tests.unit.test_from_job import _empty_folder, job, lora, pod, taken  # noqa: F401

QUEUE = "kueue.x-k8s.io/queue-name"


def wrapped(*components):
    metadata = {"name": "outer", "namespace": "team", "labels": {QUEUE: "gpu-batch"}}
    return {"kind": "AppWrapper", "metadata": metadata, "spec": {"components": [{"template": c} for c in components]}}


def claiming(**claim):
    return job(
        pod(spec={"resourceClaims": [{"name": "c", **claim}]}, command=["t"], resources={"claims": [{"name": "c"}]})
    )


def claim_template(*requests):
    spec = {"spec": {"devices": {"requests": list(requests)}}}
    return {"kind": "ResourceClaimTemplate", "metadata": {"name": "four"}, "spec": spec}


def runtime_of(template, *more_jobs):
    jobs = [{"name": "node", "template": {"spec": {"template": template}}}, *more_jobs]
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": jobs}}}
    return {"kind": "TrainingRuntime", "metadata": {"name": "ours"}, "spec": spec}


def train_job():
    trainer = {"command": ["torchrun", "t.py"], "env": [{"name": "A", "value": "b"}], "numNodes": 2}
    trainer["resourcesPerNode"] = {"limits": {"nvidia.com/gpu": 1}}
    override = {"targetJobs": [{"name": "node"}], "spec": {"containers": [{"name": "node"}]}}
    spec = {"runtimeRef": {"kind": "TrainingRuntime", "name": "ours"}, "trainer": trainer}
    return {"kind": "TrainJob", "metadata": {"name": "real"}, "spec": spec | {"podTemplateOverrides": [override]}}


def test_an_app_wrapper_gives_its_job_its_config_maps_queue_and_namespace():
    direct, benchmark = taken(*lora()), taken(wrapped(*lora()))
    assert benchmark.spec.workload == direct.spec.workload and benchmark.spec.cluster.queue == "gpu-batch"
    assert taken(wrapped({"kind": "Job", "spec": {"template": pod(command=["t"])}})).metadata.namespace == "team"


def test_another_projects_job_is_named_with_a_way_on():
    with pytest.raises(UsageError, match=r"only Job of batch\.volcano\.sh\. Copy the trainer's pod"):
        taken({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "x"}, "spec": {}})


@pytest.mark.parametrize(
    ("container", "command", "expected"),
    [
        ({"args": ["--batch-size", 48]}, "python fit.py", "python fit.py --batch-size 48"),
        ({"command": ["python", "a.py"], "args": ["--lr=1"]}, "python b.py", "python b.py --lr=1"),
        ({"args": ["--seed", "1", "--lr=1"]}, "python fit.py --lr 2", "python fit.py --lr 2"),
        ({"args": ["python", "fit.py"]}, "python fit.py", "python fit.py"),
        ({"command": ["sh", "-c"], "args": ["python a.py; upload"]}, "python a.py", "python a.py"),
    ],
)
def test_args_follow_a_given_command_or_are_said_to_be_replaced(container, command, expected, caplog):
    assert " ".join(taken(job(pod(**container)), command=command).spec.workload.command) == expected
    assert ("replaces the job's args" in caplog.text) == (command == expected)


def test_claimed_gpus_are_counted_from_their_template_or_given():
    gpus = {"name": "g", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 4}}
    network = {"name": "n", "deviceClassName": "rdma.example.com", "count": 8}
    asking = claiming(resourceClaimTemplateName="four")
    spec = taken(asking, claim_template(gpus, network)).spec
    assert (spec.workload.gpus, spec.cluster.gpu_limits(4)) == (4, {})
    assert spec.pod_template["spec"]["containers"][0]["resources"] == {"claims": [{"name": "c"}]}
    assert taken(asking, claim_template(network)).spec.workload.gpus == 0
    assert taken(asking, gpus="2").spec.cluster.gpu_limits(2) == {}
    with pytest.raises(UsageError, match="Say it with --gpus"):
        taken(asking)
    in_use = {"kind": "ResourceClaim", "metadata": {"name": "x"}, "spec": claim_template(gpus)["spec"]["spec"]}
    with pytest.raises(UsageError, match="is in use"):
        taken(claiming(resourceClaimName="x"), in_use | {"status": {"reservedFor": [{"name": "real-0"}]}})


def test_a_rank_that_a_job_reads_from_its_pod_is_the_trials_own():
    index = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
    workers = {"Worker": {"replicas": 2, "template": pod(command=["t"], env=[{"name": "INDEX", "valueFrom": index}])}}
    elastic = {"kind": "PyTorchJob", "metadata": {"name": "real"}, "spec": {"pytorchReplicaSpecs": workers}}
    assert taken(elastic).spec.workload.env["INDEX"] == "$(PET_NODE_RANK)"


def on_its_runtime(runtime):
    spec = taken(runtime, train_job()).spec
    assert spec.cluster.origin_runtime == "TrainingRuntime/ours"
    site = manifests.Site(
        runtime=runtimes.Runtime("TrainingRuntime", "ours", "runtimePatches", runtimes.pod_spec_of(runtime))
    )
    return manifests.build(
        "trial", Launch(Slot(variant=""), spec, spec.variants[0], 5), manifests.Origin("b", "r"), site
    )


def test_a_train_job_can_stay_on_its_own_runtime_unless_that_does_more_than_train():
    template = pod("node", {"priorityClassName": "low"}, workingDir="/app", envFrom=[{"secretRef": {"name": "s"}}])
    with pytest.raises(UsageError, match="mounts /out/, which trials cannot protect"):
        on_its_runtime(runtime_of(template))
    template["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/out"
    made = on_its_runtime(runtime_of(template))
    assert made.job["spec"]["runtimeRef"]["name"] == "ours" and "TrainingRuntime" not in [
        c["kind"] for c in made.children
    ]
    jobs = [
        entry["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        for entry in made.job["spec"]["runtimePatches"]
    ]
    dealt = [job["template"]["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] for [job] in jobs]
    assert all(len({mount["name"] for mount in mounts}) == len(mounts) for mounts in dealt)
    assert all(any(mount in mounts for mounts in dealt) for mount in made.pod["spec"]["containers"][0]["volumeMounts"])
    fetcher = {"name": "model-initializer", "template": {"spec": {"template": pod()}}}
    with pytest.raises(UsageError, match="would also run its model-initializer"):
        on_its_runtime(runtime_of(template, fetcher))


@pytest.mark.parametrize(
    ("name", "in_images", "cleared"),
    [("transformers", "12", False), ("transformers", "32", False), ("transformers", "22", True), ("pip", "12", True)],
)
def test_a_library_that_the_job_replaces_is_not_cleared_if_the_images_differ_in_it(name, in_images, cleared):
    sides = [[Measurement(packages={name: "3"}, replaced={} if had == "3" else {name: had})] for had in in_images]
    assert (unused_packages(*sides) is None) == cleared


def places(node, path=()):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


@pytest.mark.parametrize(
    "whole",
    [
        lora(),
        [train_job(), runtime_of(pod("node"))],
        [wrapped(claiming(resourceClaimTemplateName="four")), claim_template({"deviceClassName": "gpu", "count": 2})],
    ],
    ids=["pytorchjob", "trainjob", "appwrapper"],
)
def test_a_wrong_type_in_any_field_is_harmless_or_named(whole, monkeypatch):
    named = 0
    for *path, key in places(whole):
        for wrong in (None, 7, "text", [3], {"a": None}) if path else ():
            node = documents = copy.deepcopy(whole)
            for step in path:
                node = node[step]
            node[key] = wrong
            monkeypatch.setattr(source, "_documents", lambda _, held=documents: [{"metadata": {}} | d for d in held])
            try:
                json.dumps(convert.convert(source.read("job.yaml", None, offline=True), convert.Given()).document)
            except UsageError as error:
                if str(error).startswith("Cannot read the") and "Correct it" in str(error):
                    field = next(step for step in (key, *reversed(path)) if isinstance(step, str))
                    assert field in str(error), (path, key, wrong)
                    named += 1
    assert named > 50
