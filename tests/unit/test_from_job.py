"""--from, and the files that travel: from what a user has to the Benchmark and its pod."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from fms_perf.backends.kube import manifests
from fms_perf.cli.options import BenchmarkFlags, ClusterFlags
from fms_perf.controller.guard import Allowed, Guard
from fms_perf.errors import UsageError
from fms_perf.plan.launch import Launch
from fms_perf.spec import files
from fms_perf.trial import Slot

LORA = Path(__file__).parents[1] / "data/jobs/lora-pytorchjob.yaml"
IMAGE = "registry.invalid/team/trainer:1"
CLAIM = {"name": "out", "persistentVolumeClaim": {"claimName": "out"}}


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def taken(*documents, variants=("a", "b"), **flags):
    Path("job.yaml").write_text(yaml.safe_dump_all(documents))
    return BenchmarkFlags(from_job="job.yaml", **flags).named(list(variants), None, ClusterFlags(), offline=True)


def lora():
    return list(yaml.safe_load_all(LORA.read_text()))


def pod(name="pytorch", spec=(), **container):
    mounts = {"volumeMounts": [{"name": "out", "mountPath": "/out/"}]}
    return {
        "spec": {
            "containers": [{"name": name, "image": IMAGE, **mounts, **container}],
            "volumes": [CLAIM],
            **dict(spec),
        }
    }


def job(template, **spec):
    return {"kind": "Job", "metadata": {"name": "real"}, "spec": {"template": template, **spec}}


def built(benchmark):
    variant = benchmark.spec.variants[0]
    return manifests.build("trial", Launch(Slot(variant=""), benchmark.spec, variant, 5), manifests.Origin("b", "r"))


def mirrored(benchmark, volume):
    """The paths at which the volume shows the trial's own folder. No other that the program knows can be written."""
    spec = built(benchmark).pod["spec"]
    mounts = [mount for each in spec["containers"] + spec.get("initContainers", []) for mount in each["volumeMounts"]]
    mounts = [mount for mount in mounts if mount["name"] == volume and not mount["mountPath"].startswith("/fms-perf/")]
    assert all(".fms-perf-" in mount.get("subPath", "") or mount["readOnly"] for mount in mounts)
    return [mount["mountPath"] for mount in mounts if ".fms-perf-" in mount.get("subPath", "")]


def test_a_production_job_keeps_all_but_its_image():
    benchmark = taken(*lora(), variants=["v3.0.0", "trl==0.17.0"])
    spec, made = benchmark.spec, built(benchmark)
    assert [spec.image_of(variant)[-6:] for variant in spec.variants] == ["v3.0.0", "v2.8.2"]
    config = json.loads(lora()[0]["data"]["config.json"])
    assert {"model_name_or_path": spec.workload.model, **spec.workload.args} == config
    assert (spec.trainer, spec.workload.nodes, spec.workload.gpus, spec.cluster.queue) == ("fms", 2, 1, "team-queue")
    assert made.job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-queue"
    [container] = made.pod["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1, "memory": "4Gi"}
    assert "hub-access" in json.dumps(container["env"])
    assert (made.pod["metadata"]["labels"]["cost-centre"], "app" in made.pod["metadata"]["labels"]) == (
        "support",
        False,
    )
    assert (mirrored(benchmark, "input"), mirrored(benchmark, "output")) == (["/data/input"], ["/data/output"])
    assert "support-lora-config" not in json.dumps(made.objects)
    assert files.validate(yaml.safe_load(yaml.safe_dump(benchmark.document()))) == benchmark


def test_flags_are_laid_over_the_job_and_one_image_is_compared_with_its_own():
    flags = BenchmarkFlags(from_job=str(LORA), model="other", dataset="alpaca", nodes=1, set=["args.r=4"])
    spec = flags.comparing(["v3.0.0"], ClusterFlags(namespace="team")).spec
    assert [variant.image[-6:] for variant in spec.variants] == ["v2.8.2", "v3.0.0"]
    assert (spec.workload.model, spec.workload.nodes, spec.workload.args["r"]) == ("other", 1, 4)
    assert "training_data_path" not in spec.workload.args


def test_a_config_is_found_in_base64_or_left_for_the_pod_to_read():
    text = base64.b64encode(b'{"model_name_or_path": "m", "output_dir": "/out/a"}').decode()
    encoded = taken(job(pod(env=[{"name": "SFT_TRAINER_CONFIG_JSON_ENV_VAR", "value": text}])))
    assert (encoded.spec.workload.model, encoded.spec.workload.gpus) == ("m", 0)
    on_claim = taken(job(pod(env=[{"name": "SFT_TRAINER_CONFIG_JSON_PATH", "value": "/out/config.json"}])))
    assert on_claim.spec.trainer == "fms" and "/out/config.json" in json.dumps(built(on_claim).pod)
    assert mirrored(on_claim, "out") == ["/out"]


def test_a_script_gets_its_config_maps_and_mirrors_of_its_claims_but_no_sidecar():
    scripts = {"kind": "ConfigMap", "metadata": {"name": "scripts"}, "data": {"train.py": "pass", "NCCL_DEBUG": "$(x)"}}
    line = "torchrun --master_addr=real-0.svc.team --node_rank=$RANK /scripts/train.py"
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    env = [{"name": "RANK", "valueFrom": index}, {"name": "MASTER_ADDR", "value": "real-0.svc"}]
    template = pod(command=["sh", "-c"], args=[line], env=env, envFrom=[{"configMapRef": {"name": "scripts"}}])
    template["spec"]["containers"][0]["volumeMounts"].append({"name": "scripts", "mountPath": "/scripts"})
    template["spec"]["volumes"].append({"name": "scripts", "configMap": {"name": "scripts", "defaultMode": 493}})
    wipe = {"name": "wipe", "image": IMAGE, "volumeMounts": [{"name": "out", "mountPath": "/o"}]}
    template["spec"] |= {
        "initContainers": [wipe, wipe | {"name": "sync", "restartPolicy": "Always"}],
        "subdomain": "svc",
    }
    benchmark = taken(scripts, job(template, completionMode="Indexed", completions=2, parallelism=2))
    workload, made = benchmark.spec.workload, built(benchmark)
    assert workload.command[2] == line
    assert (workload.env, workload.nodes, mirrored(benchmark, "out")) == (
        {"RANK": "$(PET_NODE_RANK)"},
        2,
        ["/out", "/o"],
    )
    assert "real-0" not in json.dumps(made.pod) and made.pod["spec"]["subdomain"] == "trial"
    assert {"name": "NCCL_DEBUG", "value": "$$(x)"} in made.pod["spec"]["containers"][0]["env"]
    [mounted] = [volume["configMap"] for volume in made.pod["spec"]["volumes"] if volume["name"] == "scripts"]
    data = made.children[0]["data"]
    assert {item["path"]: data[item["key"]] for item in mounted["items"]} == scripts["data"]
    assert (mounted["name"], mounted["defaultMode"]) == ("trial", 493)


@pytest.mark.parametrize("field", ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"])
def test_a_train_job_is_put_together_in_the_shape_of_each_release(field):
    patch = {
        "spec": {
            "volumes": [CLAIM],
            "containers": [{"name": "node", "volumeMounts": pod()["spec"]["containers"][0]["volumeMounts"]}],
        }
    }
    aimed, nested = {"targetJobs": [{"name": "node"}]}, {"name": "node", "template": {"spec": {"template": patch}}}
    entry = {
        "podSpecOverrides": aimed | patch["spec"],
        "podTemplateOverrides": aimed | patch,
        "runtimePatches": {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [nested]}}}},
    }[field]
    base = {
        "spec": {"nodeSelector": {"gpu": "h100"}, "containers": [{"name": "node", "image": IMAGE, "command": ["x"]}]}
    }
    jobs = [{"name": "node", "template": {"spec": {"template": base}}}]
    runtime = {"kind": "TrainingRuntime", "metadata": {"name": "ours"}}
    runtime["spec"] = {"mlPolicy": {"numNodes": 3}, "template": {"spec": {"replicatedJobs": jobs}}}
    trainer = {
        "command": ["torchrun", "t.py", "--output_dir", "/out/a"],
        "resourcesPerNode": {"limits": {"amd.com/gpu": "4"}},
    }
    spec = {"runtimeRef": {"kind": "TrainingRuntime", "name": "ours"}, "trainer": trainer, field: [entry]}
    benchmark = taken(runtime, {"kind": "TrainJob", "metadata": {"name": "real", "namespace": "team"}, "spec": spec})
    workload, cluster = benchmark.spec.workload, benchmark.spec.cluster
    assert (workload.command[0], workload.nodes, workload.gpus, cluster.gpu_resource) == (
        "torchrun",
        3,
        4,
        "amd.com/gpu",
    )
    assert (benchmark.spec.backend_name, benchmark.metadata.namespace) == ("trainjob", "team")
    assert benchmark.spec.pod_template["spec"]["nodeSelector"] == {"gpu": "h100"}
    assert mirrored(benchmark, "out") == ["/out"]


def test_a_train_jobs_job_set_gives_the_command_that_its_controller_made():
    command = ["tune", "run", "--rdzv_endpoint=real-node-0-0.real:29500", "recipe", "output_dir=/out/model"]
    node = {"parallelism": 2, "template": pod("node", command=command, env=[{"name": "PET_NNODES", "value": "2"}])}
    job_set = {"kind": "JobSet", "metadata": {"name": "real"}}
    job_set["spec"] = {"replicatedJobs": [{"name": "node", "template": {"spec": node}}]}
    train_job = {"kind": "TrainJob", "metadata": {"name": "real"}, "spec": {"trainer": {"command": command[:2]}}}
    train_job["spec"]["runtimeRef"] = {"name": "torchtune"}
    with pytest.raises(UsageError, match="suspend: true"):
        taken(train_job)
    benchmark = taken(train_job, job_set)
    assert (benchmark.spec.workload.command[2], benchmark.spec.workload.nodes) == (
        command[2],
        2,
    )
    assert mirrored(benchmark, "out") == ["/out"]


def two_roles():
    roles = {role: {"template": pod(command=["t", role])} for role in ("Master", "Worker")}
    return {"kind": "PyTorchJob", "metadata": {"name": "real"}, "spec": {"pytorchReplicaSpecs": roles}}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (job(pod(args=["--epochs", "1"])), "image's own command"),
        (job(pod(command=["t"], volumeDevices=[{"name": "out"}])), "raw block device"),
        (two_roles(), "Worker and the Master .* differ in command"),
        ({"kind": "Benchmark", "metadata": {}}, "Use -f"),
        ({"kind": "PyTorchJob", "metadata": {"name": "x"}, "spec": {}}, "spec is missing"),
    ],
)
def test_what_cannot_be_run_safely_is_refused_with_a_way_on(document, message):
    with pytest.raises(UsageError, match=message):
        built(taken(document))


def test_mounts_of_one_claim_share_a_mirror_below_all_that_may_be_written():
    parts = {"/a": {"subPath": "team/a"}, "/b": {"subPath": "team/b/state.pt"}, "/all": {"readOnly": True}}
    mounts = [{"name": "out", "mountPath": path, **part} for path, part in parts.items()]
    benchmark = taken(job(pod(command=["t"], volumeMounts=mounts)))
    assert mirrored(benchmark, "out") == ["/a", "/b"]
    made = {mount["mountPath"]: mount for mount in built(benchmark).pod["spec"]["containers"][0]["volumeMounts"]}
    assert re.fullmatch(r"team/\.fms-perf-\w+/output/b/state\.pt", made["/b"]["subPath"])
    assert (made["/fms-perf/real/0"]["subPath"], made["/fms-perf/real/0"]["readOnly"]) == ("team", True)


def test_a_claim_that_a_command_is_allowed_to_change_is_mounted_as_it_is():
    benchmark = taken(job(pod(command=["t"])), set=["env.FMS_PERF_ALLOW=/out"])
    assert {"name": "out", "mountPath": "/out"} in built(benchmark).pod["spec"]["containers"][0]["volumeMounts"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"command": "python t.py", "dataset": "alpaca"}, "no {dataset}"),
        ({"dataset": "alpaca", "set": ["args.training_data_path=/data/x"]}, "names the data"),
        ({"model": "a", "set": ["args.model_name_or_path=b"]}, "Keep one"),
    ],
)
def test_a_setting_that_would_be_dropped_is_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        BenchmarkFlags(**flags).comparing(["a", "b"])


def test_small_files_travel_with_the_modules_beside_them_but_credentials_do_not():
    texts = {
        "src/t.py": "import os, helper",
        "src/helper.py": "from pkg import a",
        "src/pkg/a.py": "",
        "c.yaml": "é\r\n",
    }
    for name, text in (texts | {"src/unused.py": "", "credentials.json": "{}"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
    flags = BenchmarkFlags(command="/bin/sh -c 'python src/t.py --config=c.yaml --auth credentials.json'")
    assert flags.comparing(["a", "b"]).spec.workload.files == texts
    assert taken(job(pod(command=["python", "src/t.py"]))).spec.workload.files == {}


def test_a_large_file_is_refused_unless_the_pod_can_reach_it(tmp_path):
    Path("big.jsonl").write_text("x" * 600_000)
    with pytest.raises(UsageError, match=r"big\.jsonl cannot travel .* 512 KiB"):
        BenchmarkFlags(dataset="big.jsonl").comparing(["a", "b"])
    assert not BenchmarkFlags(dataset="big.jsonl").comparing(["trl==1", "trl==2"]).spec.workload.files
    Path("t.py").write_text("import checkout")
    Path("checkout.py").write_text("#" * 600_000)
    assert list(BenchmarkFlags(command="python t.py").comparing(["a", "b"]).spec.workload.files) == ["t.py"]
    mount = f"podTemplate.containers=[{{volumeMounts: [{{name: d, mountPath: {tmp_path}}}]}}]"
    assert not BenchmarkFlags(dataset=f"{tmp_path}/big.jsonl", set=[mount]).comparing(["a", "b"]).spec.workload.files


def test_the_operator_reads_no_path_and_mounts_only_config_maps_that_are_carried_or_allowed():
    Path("t.py").write_text("pass")
    spec = {"variants": [{"name": "a", "image": "a"}], "workload": {"command": ["python", "t.py"]}}
    spec["podTemplate"] = {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}
    with pytest.raises(UsageError, match=r"allow\.configMaps"):
        Guard(Allowed()).check_pods(files.validate({"spec": spec}).spec)
    carrying = files.validate({"spec": spec | {"cluster": {"configMaps": {"settings": {"a": "b"}}}}})
    Guard(Allowed()).check_pods(carrying.spec)
    assert not carrying.spec.workload.files and '"settings"' not in json.dumps(built(carrying).pod)
