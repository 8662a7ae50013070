"""What fms-perf adds to a trial on a cluster, over bare `kubectl create` and `kubectl wait`.

    tests/lab/with-cluster .venv/bin/python -m benchmarks.cluster_overhead [pytorchjob|job]

Both sides run the same stand-in training in the same image, one job after another. The bare job runs the trainer
directly, and is neither read nor deleted. Ours is the whole `compare-images` command, start-up and report included,
divided by its trials. It takes about a minute.
"""

import json
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from fms_perf import store
from tests.lab.cluster import Namespace, kubectl, wait_until
from tests.lab.images import Images

ROUNDS, TRIALS, STEPS = 2, 6, 20


def bare_job(backend: str, name: str, image: str) -> dict:
    container = {"name": "pytorch", "image": image, "command": [*Images.standin_command, "--steps", str(STEPS)]}
    pod = {
        "spec": {"restartPolicy": "Never", "containers": [container | {"resources": {"limits": {"nvidia.com/gpu": 1}}}]}
    }
    if backend == "job":
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": pod}}
    spec = {"pytorchReplicaSpecs": {"Master": {"replicas": 1, "restartPolicy": "Never", "template": pod}}}
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}, "spec": spec}


def bare(namespace: Namespace, backend: str, name: str, image: str) -> float:
    began = time.perf_counter()
    namespace.kubectl("create", "-f", "-", input=bare_job(backend, name, image))
    namespace.kubectl("wait", f"{backend}/{name}", f"--for=condition={'Complete' if backend == 'job' else 'Succeeded'}")
    return time.perf_counter() - began


def ours(namespace: Namespace, backend: str, image: str) -> float:
    flags = ["--command", shlex.join(Images.standin_command), "--backend", backend, "--max-runs", TRIALS // 2]
    flags += ["--set", f"decision.steps={STEPS}", "--set", "decision.profile=never", "-o", "json"]
    began = time.perf_counter()
    done = namespace.fms_perf("compare-images", image, image, *flags)
    took = time.perf_counter() - began
    assert done.stdout and not json.loads(done.stdout)["error"], done.stderr
    return took / len(store.runs(namespace.results)[-1].trials())


def main(backend: str = "pytorchjob") -> None:
    image = Images("localhost:5000").python(env={"STANDIN_STEP": "0.025"})
    kubectl("create", "namespace", "overhead")
    with tempfile.TemporaryDirectory() as folder:
        namespace = Namespace("overhead", 1000, Path(folder))
        wait_until(lambda: namespace.kubectl("get", "serviceaccount", "default", check=False).returncode == 0)
        bare(namespace, backend, "pull", image)
        theirs, own = [], []
        for turn in range(ROUNDS):
            theirs += [bare(namespace, backend, f"bare-{turn}-{trial}", image) for trial in range(TRIALS)]
            own.append(ours(namespace, backend, image))
    before, after = statistics.fmean(theirs), statistics.fmean(own)
    print(f"{backend}, seconds a trial over {ROUNDS * TRIALS} trials each")
    for name, seconds in {"kubectl create + wait": before, "fms-perf": after, "added": after - before}.items():
        print(f"{name:22} {seconds:6.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
