"""Manifests. After a deliberate change, FMS_PERF_UPDATE_GOLDEN=1 rewrites the golden files."""

import base64
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.backends.kube import manifests, text
from fms_perf.cli.app import execute
from fms_perf.errors import UsageError
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Slot

IMAGE = "registry.example/tuning:v1"
HOSTILE = "a: b\n- \"c\" 'd' #e $(HOME) $$ {{ 7 * 7 }} {% raw %} \\n \t\x1b[31m \x85\u2028 é 🙂 \n---\nkind: Secret\n"


def build(launch=(), run="run-1", fetch=False, **fields):
    spec = Spec.model_validate({"variants": [{"name": "v1", "image": IMAGE}], **fields})
    launch = Launch(Slot(variant="v1"), spec, spec.variants[0], 25, **dict(launch))
    return manifests.build("trial", launch, manifests.Origin("bench", run), fetch=fetch)


def pod_spec(template, **options):
    return build(podTemplate=template, **options).pod["spec"]


@pytest.fixture
def render(capsys):
    def render(*arguments):
        assert execute(["render", "--repository", "registry.example/tuning", *arguments]) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return render


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("pytorchjob", {"workload": {"dataset": {"replication": 0.1}}}),
        ("job", {"backend": "job", "workload": {"nodes": 2, "gpus": 4}, "cluster": {"queue": "gpus"}}),
        ("trainjob", {"backend": "trainjob", "cluster": {"cacheClaim": "cache", "hubTokenSecret": "hub"}}),
    ],
)
def test_golden(name, fields):
    built = build(**fields)
    built.children[0].update(data={}, binaryData={})
    golden = Path(__file__).parent / "golden" / "manifests" / f"{name}.yaml"
    if os.environ.get("FMS_PERF_UPDATE_GOLDEN"):
        golden.write_text(text.to_yaml(built.objects))
    assert text.to_yaml(built.objects) == golden.read_text()


@pytest.mark.parametrize("nodes", [1, 3])
def test_pytorchjobs_survive_kubeflows_own_models(nodes):
    from kubeflow.training import ApiClient

    class Response:
        data = json.dumps(build(workload={"nodes": nodes, "gpus": 2}, cluster={"queue": "q"}).job)
        data = data.replace('gpu": 2', 'gpu": "2"')  # a quantity may be either, and their models make it text

    client = ApiClient()
    job = client.deserialize(Response, "KubeflowOrgV1PyTorchJob")
    assert client.sanitize_for_serialization(job) == json.loads(Response.data)  # no field was unknown to them
    assert {role: spec.replicas for role, spec in job.spec.pytorch_replica_specs.items()} == (
        {"Master": 1, "Worker": 2} if nodes > 1 else {"Master": 1}
    )
    assert (job.spec.nproc_per_node, job.spec.run_policy.backoff_limit) == ("2", None)


@given(st.text() | st.sampled_from([HOSTILE, "12e3456", "y", "no", "1.10", "~", "0o17", " x\n"]))
def test_any_text_comes_back_as_it_was(value):
    assert yaml.safe_load(f"key: {text.quote(value)}") == {"key": value}
    assert yaml.safe_load(text.to_yaml([{"key": value}])) == {"key": value}


@pytest.mark.parametrize("value", ["12e3456", "y", "N", "0o17", "1_000"])
def test_text_that_only_kubectl_would_misread_is_quoted(value):
    assert text.to_yaml([{"key": value}]) == f'key: "{value}"\n'


def test_users_text_stays_out_of_what_kubernetes_expands():
    variants = [{"name": HOSTILE, "image": IMAGE, "env": {"A": HOSTILE}, "args": {HOSTILE: HOSTILE}}]
    built = build(variants=variants, workload={"command": ["echo", HOSTILE], "model": HOSTILE})
    config, job = yaml.safe_load_all(text.to_yaml(built.objects))
    workload = json.loads(config["data"]["settings.json"])["workload"]
    assert [workload["command"][1], workload["env"]["A"], workload["args"][HOSTILE], workload["model"]] == [HOSTILE] * 4
    assert job["metadata"]["annotations"]["fms-perf.dev/variant"] == HOSTILE
    assert "$" not in json.dumps(job["spec"])


def test_pod_template_merges_by_name():
    spec = pod_spec(
        {
            "nodeSelector": {"pool": "a100"},
            "spec": {
                "tolerations": [{"key": "team"}],
                "securityContext": {"runAsUser": 7},
                "activeDeadlineSeconds": None,
                "volumes": [{"name": "fms-perf-work", "persistentVolumeClaim": {"claimName": "scratch"}}],
                "containers": [
                    {"name": "helper", "image": IMAGE},
                    {
                        "env": [{"name": "NODE_NAME", "value": "x"}],
                        "resources": {"limits": {"memory": "8Gi"}},
                        "volumeMounts": [{"name": "bigger", "mountPath": "/dev/shm"}],
                    },
                ],
            },
        }
    )
    trainer, helper = spec["containers"]
    assert (spec["nodeSelector"], helper["name"]) == ({"pool": "a100"}, "helper")
    assert [entry["key"] for entry in spec["tolerations"]] == ["nvidia.com/gpu", "team"]
    assert spec["securityContext"].keys() == {"runAsUser", "runAsNonRoot", "seccompProfile"}
    assert "activeDeadlineSeconds" not in spec
    assert spec["volumes"][1] == {"name": "fms-perf-work", "persistentVolumeClaim": {"claimName": "scratch"}}
    assert trainer["resources"]["limits"] == {"nvidia.com/gpu": 1, "memory": "8Gi"}
    assert [entry for entry in trainer["env"] if entry["name"] == "NODE_NAME"] == [{"name": "NODE_NAME", "value": "x"}]
    assert [mount["name"] for mount in trainer["volumeMounts"] if mount["mountPath"] == "/dev/shm"] == ["bigger"]


def test_one_pod_template_serves_every_kind_and_cannot_take_our_labels():
    template = {
        "metadata": {"labels": {"fms-perf.dev/job": "x"}},
        "containers": [{"name": "pytorch", "workingDir": "/"}],
    }
    pod = build(backend="trainjob", podTemplate=template).pod
    assert [(entry["name"], entry["workingDir"]) for entry in pod["spec"]["containers"]] == [("node", "/")]
    assert pod["metadata"]["labels"]["fms-perf.dev/job"] == "trial"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"containers": [{"name": "pytorch", "image": "other"}]}, "trainer's image"),
        ({"containers": [{"name": "pytroch"}]}, "'pytroch' has no image"),
        ({"containers": {"name": "pytorch"}}, "must be a list"),
        ({"containers": [{"env": {"A": "b"}}]}, "env must be a list"),
        ({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 4}}}]}, "gpus is 1"),
        ({"restartPolicy": "OnFailure"}, "restartPolicy"),
        ({"volumes": [{"emptyDir": {}}]}, "each name"),
        ({"spec": "text"}, "must be a mapping"),
    ],
)
def test_a_pod_template_that_cannot_work_is_refused(template, message):
    with pytest.raises(UsageError, match=message):
        pod_spec(template)


def test_pinning_narrows_each_of_the_users_terms():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    template = {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": zones}}}}
    affinity = pod_spec(template, launch={"nodes": ("n1", "n2", "n1")})["affinity"]
    terms = affinity["nodeAffinity"][required]["nodeSelectorTerms"]
    assert [(term["matchExpressions"][0]["values"], term["matchFields"][0]["values"]) for term in terms] == [
        ([zone], [node]) for zone in "ab" for node in ("n1", "n2")
    ]


def test_another_gpu_resource_can_be_named():
    container = pod_spec({}, cluster={"gpuResource": "nvidia.com/mig-1g.10gb"})["containers"][0]
    assert container["resources"]["limits"] == {"nvidia.com/mig-1g.10gb": 1}


def test_the_fetch_job_holds_no_device():
    template = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 8, "rdma/roce": 1, "memory": "1Gi"}}}]}
    built = build(fetch=True, workload={"gpus": 8, "nodes": 4}, podTemplate=template, cluster={"cacheClaim": "c"})
    container = built.pod["spec"]["containers"][0]
    assert (built.job["kind"], built.job["spec"]["completions"]) == ("Job", 1)
    assert (container["resources"]["limits"], container["command"][3]) == ({"memory": "1Gi"}, "--fetch")


def test_render_gives_a_job_for_each_image_and_cell(render):
    objects = render("12e3456", "v2+transformers==4.40.2", "--gpus", "1,2", "--dataset-replication", "0.1", "-n", "ns")
    assert [item["kind"] for item in objects] == ["ConfigMap", "PyTorchJob"] * 4
    assert len({item["metadata"]["name"] for item in objects}) == 4
    assert {item["metadata"]["namespace"] for item in objects} == {"ns"}
    trainers = [
        job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0] for job in objects[1::2]
    ]
    assert [
        (entry["image"].rpartition(":")[2], entry["resources"]["limits"]["nvidia.com/gpu"]) for entry in trainers
    ] == [(tag, gpus) for gpus in (1, 2) for tag in ("12e3456", "v2")]
    assert {"name": "DATASET_REPLICATION", "value": "0.1"} in trainers[0]["env"]
    sources = zipfile.ZipFile(io.BytesIO(base64.b64decode(objects[0]["binaryData"]["entrypoint.zip"])))
    assert "fmsperf_main.py" in sources.namelist()
    # Client-side apply copies an object into an annotation, and those may hold 256 KiB.
    assert len(json.dumps(objects[0])) < 240 * 1024


def test_rendered_names_follow_the_settings(render):
    def name(*arguments):
        return render(*arguments)[0]["metadata"]["name"]

    assert name("v1") == name("v1", "v2")
    assert len({name("v1"), name("v2"), name("v1", "--dataset-replication", "2")}) == 3


def test_render_as_benchmark_can_be_rendered_again(render, tmp_path):
    (document,) = render("v1", "v2", "--nodes", "2", "--as", "benchmark")
    (tmp_path / "b.yaml").write_text(text.to_yaml([document]))
    assert document["kind"] == "Benchmark"
    assert render("-f", str(tmp_path / "b.yaml")) == render("v1", "v2", "--nodes", "2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either images or"),
        (["transformers==4.40.2"], "needs an image"),
        ([IMAGE, "--dataset-replication", "0"], "replication"),
        ([IMAGE, "--set", "cluster.queu=x"], "did you mean queue"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, capsys):
    assert execute(["render", *arguments]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


def test_render_loads_nothing_that_could_reach_a_network():
    command = [sys.executable, "-X", "importtime", "-m", "fms_perf", "render", IMAGE]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"kubernetes", "urllib3", "requests", "numpy"}


def test_the_taint_of_the_gpus_maker_is_tolerated():
    assert "amd.com/gpu" in json.dumps(build(cluster={"gpuResource": "amd.com/gpu"}).pod["spec"]["tolerations"])
