"""A production job, taken from a file and from the cluster, with volumes that the trials must leave as they were."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fms_perf import store
from tests.lab.cluster import established

LORA = Path(__file__).parents[1] / "data/jobs/lora-pytorchjob.yaml"
ENTRYPOINT = Path(__file__).parents[2] / "entrypoint"
# Writes wherever its config says, over the job's own model, and then trains as the stand-in.
LAUNCHER = """
import json, os, sys
config = json.load(open(os.environ["SFT_TRAINER_CONFIG_JSON_PATH"]))
for folder in config["output_dir"], config["save_model_dir"], os.environ["HF_HOME"]:
    os.makedirs(folder, exist_ok=True)
    open(f"{folder}/written", "w").close()
assert config["output_dir"].startswith("/data/output/support/") and os.environ["HF_TOKEN"] == "made-up"
open("/data/output/support/final/adapter_model.safetensors", "w").close()
assert (config["r"], config["push_to_hub"], "lr_scheduler_type" in config) == (8, True, False)
os.execv(sys.executable, [sys.executable, "/app/standin_trainer/train.py"])
"""
WRITE_INPUT = """
import sys, pathlib, json
from fmsperf.workload import data, model
folder = pathlib.Path(sys.argv[1])
model.write_default(folder / "model", {})
rows = data.Synthetic(2000, 64, 0.4)
(folder / "tickets.jsonl").write_text("".join(json.dumps(rows[index]) + "\\n" for index in range(2000)))
"""


@pytest.fixture
def queue(namespace):
    """The lab has no Kueue to hold the trials back, but their queue must exist."""
    names = {"kind": "LocalQueue", "plural": "localqueues"}
    version = {"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = {"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    namespace.apply(head | {"metadata": {"name": "localqueues.kueue.x-k8s.io"}, "spec": crd})
    established("crd/localqueues.kueue.x-k8s.io")
    namespace.apply({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "team-queue"}})
    yield
    namespace.kubectl("delete", "crd", "localqueues.kueue.x-k8s.io")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def compare_from_file_and_cluster(lab, namespace, images, *flags, pods):
    """Returns both results."""
    data, output = lab.volume(namespace, "support-data"), lab.volume(namespace, "support-output")
    subprocess.run([sys.executable, "-c", WRITE_INPUT, data], env={"PYTHONPATH": str(ENTRYPOINT)}, check=True)
    for name in "checkpoints/checkpoint-40/trainer_state.json", "final/adapter_model.safetensors":
        (output / "support" / name).parent.mkdir(parents=True)
        (output / "support" / name).write_text(name)
    for path in output.rglob("*"):
        path.chmod(0o777)
    before = contents(data), contents(output)
    namespace.kubectl("create", "secret", "generic", "hub-access", "--from-literal=token=made-up")
    text = LORA.read_text().replace("registry.invalid/team/fms-hf-tuning:v2.8.2", images[0])
    text = text.replace('"wandb"', '"none"').replace('["aim"]', "[]")  # which the images lack
    (namespace.folder / "job.yaml").write_text(text)

    results = []
    for source in "job.yaml", "pytorchjob/support-lora":
        if source != "job.yaml":
            namespace.apply(*yaml.safe_load_all(text))
        tags = [image.rpartition(":")[2] for image in images]
        done = namespace.fms_perf("compare-images", *tags, "--from", source, *flags, timeout=1800)
        print(done.stderr, done.stdout)
        run = store.runs(namespace.results)[-1]
        assert {(trial.outcome, len(trial.placement.pods)) for trial in run.trials()} == {("ok", pods)}
        assert (contents(data), contents(output)) == before
        assert "PyTorchJob/support-lora" in " ".join(done.stdout.split())
        results.append(run.result())
    assert [job["metadata"]["name"] for job in namespace.get("pytorchjobs")] == ["support-lora"]
    return results


def test_trials_of_a_production_job_leave_its_volumes_as_they_were(lab, namespace, images, queue):
    pushed = [images.python(f"production:{tag}", files={"/app/accelerate_launch.py": LAUNCHER}) for tag in "12"]
    compare_from_file_and_cluster(lab, namespace, pushed, "--max-runs=1", "--set=decision.steps=5", "--nodes=1", pods=1)


def test_real_lora_training_is_compared(lab, namespace, images, queue):
    pushed = [images.tuning(release) for release in ("2.8.2", "3.0.0")]
    for result in compare_from_file_and_cluster(lab, namespace, pushed, "--random-weights", "--max-runs=3", pods=2):
        assert result.comparisons[0].packages["fms-hf-tuning"] == ("2.8.2", "3.0.0")
        assert result.ran["v3.0.0"]["trainer"] == "fms-hf-tuning, with lora"


# It takes minutes, so it runs only when the images are given their real launcher.
test_real_lora_training_is_compared.__test__ = "FMS_PERF_TEST_LAUNCHER" in os.environ


def test_doctor_names_what_the_pod_lacks(namespace, python_image):
    job = list(yaml.safe_load_all(LORA.read_text()))[1]
    del job["metadata"]["labels"]
    done = namespace.fms_perf("doctor", python_image, "--from=-", "-o=json", input=yaml.safe_dump(job))
    [failed] = [check["message"] for check in json.loads(done.stdout)["checks"] if check["status"] == "failed"]
    assert done.returncode == 3
    assert all(name in failed for name in ("support-lora-config", "support-data", "support-output", "hub-access"))


def test_a_script_travels_with_its_module_and_data_and_is_stored(namespace, python_image):
    texts = {"t.py": "import sys, helper\nhelper.show(sys.argv[1])", "rows.jsonl": '{"text": "héllo $(HOME)"}\n'}
    texts["helper.py"] = "import json\ndef show(path):\n    print('read', json.loads(open(path).readline())['text'])"
    for name, text in texts.items():
        (namespace.folder / name).write_text(text)
    flags = "--command=python t.py {dataset}", "--dataset=rows.jsonl", "--backend=job", "--max-runs=1"
    namespace.fms_perf("compare-images", python_image, python_image, *flags)
    [run] = store.runs(namespace.results)
    assert "read héllo $(HOME)" in next(run.trial_folder.glob("*.log")).read_text()
    assert run.benchmark().spec.workload.files == texts


def test_a_batch_jobs_script_leaves_its_claim_as_it_was(lab, namespace, python_image):
    volume = lab.volume(namespace, "out")
    text = 'touch /out/stray && mkdir "$2" && touch "$2/checkpoint" && exec python /app/standin_trainer/train.py'
    container = {"name": "main", "image": python_image, "command": ["sh", "/scripts/run.sh", "--output_dir", "$(TO)"]}
    container["env"] = [{"name": "TO", "value": "/out/run"}]
    container["volumeMounts"] = [{"name": name, "mountPath": f"/{name}"} for name in ("out", "scripts")]
    volumes = [{"name": "out", "persistentVolumeClaim": {"claimName": "out"}}]
    volumes.append({"name": "scripts", "configMap": {"name": "scripts"}})
    pod = {"spec": {"restartPolicy": "Never", "containers": [container], "volumes": volumes}}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scripts"}, "data": {"run.sh": text}},
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "real"},
            "spec": {"suspend": True, "template": pod},
        },
    )
    done = namespace.fms_perf("compare-images", python_image, "--from=job/real", "--max-runs=1")
    [run] = store.runs(namespace.results)
    assert [trial.outcome for trial in run.trials()] == ["ok", "ok"], done.stdout + done.stderr
    assert not list(volume.iterdir())
