"""The main job with nothing imitated but the GPU: fms-hf-tuning, in images laid out like its own, in PyTorchJobs."""

import json
import os
import re

from fms_perf import store
from tests.lab import packages
from tests.lab.cluster import wait_until
from tests.lab.controllers import only_with
from tests.lab.planted import RELEASES, planted


def test_two_releases_are_compared_with_no_flag_but_the_repository(namespace, repository):
    process = namespace.start_fms_perf("compare-images", "v2.8.2", "v3.0.0", f"--repository={repository}")
    # A batch Job first pulls the images, which takes minutes on a busy machine.
    pod, *_ = wait_until(lambda: namespace.get("pods", "-l", "fms-perf.dev/job,!job-name"), timeout=360)
    stdout, stderr = process.communicate(timeout=900)

    assert process.returncode == 1, stderr + stdout
    (run,) = store.runs(namespace.results)
    (comparison,) = run.result().comparisons
    assert comparison.metrics["step_time"].verdict == "regression"
    differing = {"fms-hf-tuning": ("2.8.2", "3.0.0"), "peft": ("0.13.2", "0.15.2"), "planted": ("1", "2")}
    assert comparison.packages == differing
    assert "dawdle" in stdout
    assert pod["metadata"]["ownerReferences"][0]["kind"] == "PyTorchJob"
    assert pod["spec"]["securityContext"]["runAsUser"] >= 1_000_000_000
    assert "@sha256:" in pod["spec"]["containers"][0]["image"]
    assert namespace.get("pytorchjobs") == []


@only_with(os.environ.get("FMS_PERF_TEST_LAUNCHER"))  # it takes minutes
def test_bisect_names_the_planted_package(lab, namespace, images, repository, tmp_path):
    wheels = {("planted", version): planted(version) for version in RELEASES.values()}
    for release in RELEASES:
        wheels |= images.tuning_wheels(release)
    with packages.index(lab.address, tmp_path / "index", wheels) as index:
        done = namespace.fms_perf(
            "bisect", "v2.8.2", "v3.0.0", f"--repository={repository}", "-o=json", *index, timeout=1800
        )
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["pin"] == ["planted==1"]


def test_two_pods_train_one_model(namespace, repository):
    flags = "--nodes=2", "--set=decision.steps=6", "--set=args.logging_steps=1", "--set=args.logging_strategy=steps"
    rendered = namespace.fms_perf("render", f"{repository}:v2.8.2", *flags)
    namespace.oc("apply", "-f", "-", input=rendered.stdout)
    collected = namespace.fms_perf("collect")
    assert collected.returncode == 0, collected.stdout + collected.stderr

    (run,) = store.runs(namespace.results)
    (trial,) = run.trials()
    master, worker = trial.ranks
    assert (trial.outcome, len(trial.placement.pods), len(master.seconds), len(worker.seconds)) == ("ok", 2, 6, 6)
    # Each pod draws other rows, so their gradients can agree only by being averaged.
    assert master.tokens != worker.tokens
    norms = [re.findall(r"'grad_norm': ([\d.]+)", log.read_text())[:4] for log in run.trial_folder.glob("*.log")]
    assert len(norms[0]) == 4
    assert norms[0] == norms[1]


def test_the_programs_in_the_users_home_can_be_named(namespace, repository):
    command = "sh -c 'which torchrun accelerate'"
    rendered = namespace.fms_perf("render", f"{repository}:v2.8.2", "--command", command, "--backend=job")
    namespace.oc("apply", "-f", "-", input=rendered.stdout)
    namespace.kubectl("wait", "--for=create", "pod", "-l", "fms-perf.dev/job", "--timeout=60s")
    namespace.kubectl("wait", "pods", "--all", "--for=jsonpath={.status.containerStatuses[0].state.terminated}")
    log = namespace.kubectl("logs", "-l", "fms-perf.dev/job", "--tail=-1").stdout
    assert "/home/tuning/.local/bin/torchrun\n/home/tuning/.local/bin/accelerate\n" in log
