"""The main job with nothing imitated but the GPU: real images, PyTorchJobs and the Hugging Face Trainer."""

import json
import re

from fms_perf import store

ON_CPUS = "--trainer=builtin", "--gpus=0", "--set=dataset.rows=2000"


def test_the_regression_in_transformers_4_38_2_is_found(namespace, images):
    good, bad = images.training("4.37.2"), images.training("4.38.2")
    process = namespace.start_fms_perf("compare-images", good, bad, *ON_CPUS, "--set=decision.profile=never", "-o=json")
    namespace.kubectl("wait", "--for=create", "pod", "-l", "fms-perf.dev/job", "--timeout=120s")
    pod = namespace.get("pods")[0]
    stdout, stderr = process.communicate(timeout=540)

    assert process.returncode == 1, stderr
    (comparison,) = json.loads(stdout)["comparisons"]
    assert comparison["packages"] == {"transformers": ["4.37.2", "4.38.2"]}
    # On a busy machine the rise in memory can settle the verdict before the slowdown's interval is narrow.
    assert comparison["metrics"]["step_time"]["verdict"] in ("regression", "inconclusive")
    assert comparison["metrics"]["step_time"]["change"] > 0.5
    assert comparison["metrics"]["host_memory"]["change"] > 0.1
    assert pod["metadata"]["ownerReferences"][0]["kind"] == "PyTorchJob"
    assert pod["spec"]["securityContext"]["runAsUser"] >= 1_000_000_000
    assert "@sha256:" in pod["spec"]["containers"][0]["image"]
    assert namespace.get("pytorchjobs") == []


def test_two_pods_train_one_model(namespace, images):
    flags = "--nodes=2", "--set=decision.steps=6", "--set=args.logging_steps=1"
    rendered = namespace.fms_perf("render", images.training("4.38.2"), *ON_CPUS, *flags)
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
