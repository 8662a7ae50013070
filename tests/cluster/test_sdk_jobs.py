"""Jobs that the real Kubeflow SDK submits, and who their trials run as."""

import re
import subprocess
from pathlib import Path

from kubeflow.training import TrainingClient

from fms_perf import store
from tests.lab import packages
from tests.lab.cluster import kubectl

SITE = "/opt/site"


def bash():
    """The SDK's commands need it, and the lab's images have only busybox."""
    needed = re.findall(r"=> (\S*libtinfo\S*)", subprocess.check_output(["ldd", "/bin/bash"], text=True))
    return {path: Path(path) for path in ("/bin/bash", *needed)}


def trl(version):
    return packages.distribution("trl", version, {"trl/__init__.py": ""})


def fit(options):
    import os
    import runpy

    settings = dict(output_dir=options["folder"], epochs=2)  # noqa: C408
    os.makedirs(settings["output_dir"], exist_ok=True)  # noqa: PTH103
    runpy.run_path("/app/standin_trainer/train.py", run_name="__main__")


def submit(lab, namespace, images, **options):
    """Returns the claim's folder. The images `1` and `2` differ in their release of trl."""
    for version in "21":
        files = bash() | {f"{SITE}/{path}": text for path, text in trl(version).items()}
        image = images.python(f"sdk:{version}", files=files, env={"PYTHONPATH": SITE, "STANDIN_STEPS": "40"})
    folder = lab.volume(namespace, "shared")
    TrainingClient(config_file=str(namespace.kubeconfig), namespace=namespace.name).create_job(
        name="sdk",
        train_func=fit,
        parameters={"folder": "/mnt/shared/out"},
        base_image=image,
        volumes=[{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}],
        volume_mounts=[{"name": "shared", "mountPath": "/mnt/shared"}],
        **options,
    )
    return folder


def test_someone_who_may_not_create_its_kind_gets_a_verdict_from_a_batch_job(lab, namespace, images):
    folder = submit(lab, namespace, images)
    (namespace.folder / "job.yaml").write_text(namespace.kubectl("get", "pytorchjob/sdk", "-o=yaml").stdout)
    editor = {"KUBECONFIG": str(namespace.member("edit"))}
    done = namespace.fms_perf("compare-images", "2", "--from=job.yaml", "--max-runs=3", env=editor)
    assert store.runs(namespace.results)[0].result().comparisons[0].outcomes == ("ok", "ok"), done.stderr + done.stdout
    assert "Using the job backend. Not pytorchjob: You may not create" in done.stderr
    assert "without root" in done.stderr and not list(folder.iterdir())


def test_a_job_that_installs_over_both_images_does_not_clear_what_it_replaced(lab, namespace, images):
    with packages.index(lab.address, namespace.folder / "index", {("trl", "3"): trl("3")}) as flags:
        index = flags[1].partition("=")[2]
        env = {"PIP_TRUSTED_HOST": lab.address, "PIP_TARGET": "/tmp/site", "PYTHONPATH": f"/tmp/site:{SITE}"}
        submit(lab, namespace, images, packages_to_install=["trl==3"], pip_index_url=index, env_vars=env)
        done = namespace.fms_perf("compare-images", "2", "--from=pytorchjob/sdk", "--max-runs=3")
    assert done.returncode and "The job installs its own trl" in " ".join(done.stdout.split()), done.stdout


def test_trials_run_as_the_images_user_where_the_namespace_admits_it(namespace, images):
    kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce-", "lab.fms-perf.dev/uid-")
    train = "echo uid=$(id -u) && chown 7 /bin && python /app/standin_trainer/train.py --steps 40"
    plain = images.python("sdk:plain")
    subprocess.run(["crane", "mutate", "--user=0", f"--tag={plain}-root", plain], check=True, capture_output=True)
    container = {"name": "main", "image": f"{plain}-root", "command": ["sh", "-c", train]}
    spec = {"suspend": True, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "real"}, "spec": spec})
    done = namespace.fms_perf("compare-images", "plain-root", "--from=job/real", "--max-runs=1")
    [run] = store.runs(namespace.results)
    assert {trial.outcome for trial in run.trials()} == {"ok"}, done.stderr + done.stdout
    assert "uid=0\n" in next(run.trial_folder.glob("*.log")).read_text()
