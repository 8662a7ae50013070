"""What confinement adds to a trial's step, checkpoint and start, and how long `render --from` takes on a long command.

    .venv/bin/python -m benchmarks.confinement
    tests/lab/with-cluster .venv/bin/python -m benchmarks.confinement    # also in a restricted pod, on a claim

The same program runs confined and with FMS_PERF_ALLOW=all. On this machine both live at once and work in turns, so that
they meet the same noise. A step is arithmetic with a line in a log file. A checkpoint writes files, syncs them, renames
their folder and removes the last one. Each figure is the median of the ratios of neighbouring turns.
"""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from fms_perf import store
from tests.commands import fms_perf
from tests.entry import Node, script
from tests.lab.cluster import Lab, Namespace, kubectl, wait_until
from tests.lab.images import Images

WORK = """
import json, os, shutil, sys, time
weights, saved, log = os.urandom(32 * 2**20), [], open("train.log", "a", buffering=1)

def step():
    sum(number * number for number in range(200_000))
    log.write("a step\\n")

def reopening():
    open("train.log", "a").close()

def checkpoint():
    os.makedirs("out/partial")
    for name in "model", "optimizer":
        with open(f"out/partial/{name}", "wb") as file:
            file.write(weights)
            os.fsync(file.fileno())
    saved.append(f"out/checkpoint-{time.time_ns()}")
    os.rename("out/partial", saved[-1])
    if saved[1:]:
        shutil.rmtree(saved.pop(0))

def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
"""
IN_TURNS = """
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
with open(sys.argv[1] + "/orders") as orders, open(sys.argv[1] + "/seconds", "w", buffering=1) as seconds:
    for order in orders:
        print(timed(globals()[order.strip()]), file=seconds)
"""
ALONE = """
counts = {step: 200, checkpoint: 15, reopening: 200}
figures = {work.__name__: min(timed(work) for _ in range(count)) for work, count in counts.items()}
print("figures", json.dumps(figures | {"confined": 1} if "FMS_PERF_CONFINED" in os.environ else figures))
"""
TURNS = {"step": 500, "checkpoint": 60, "reopening": 200}


def show(what, pairs):
    ratios = [confined / free - 1 for confined, free in pairs]
    free = statistics.median(free for _, free in pairs)
    print(f"{what}: {free * 1000:.3f} ms free, {statistics.median(ratios):+.2%} confined, over {len(pairs)} pairs")


def on_this_machine(folder):
    sides = []
    for name in "confined", "free":
        (pipes := folder / name / "pipes").mkdir(parents=True)
        for pipe in "orders", "seconds":
            os.mkfifo(pipes / pipe)
        command = [*script(folder, WORK + IN_TURNS), str(pipes)]
        node = Node(folder / name, {"command": command}, env={"FMS_PERF_ALLOW": "all" if name == "free" else pipes})
        sides.append((node, (pipes / "orders").open("w", buffering=1), (pipes / "seconds").open()))
    for work, turns in TURNS.items():
        pairs = []
        for turn in range(turns):
            pairs.append([0.0, 0.0])
            for side in turn % 2, 1 - turn % 2:
                print(work, file=sides[side][1])
                pairs[-1][side] = float(sides[side][2].readline())
        show(f"A {work} on this machine", pairs)
    for node, orders, _ in sides:
        orders.close()
        node.ok()

    def whole(allowed):
        began = time.perf_counter()
        Node(folder / "empty", {"command": ["true"]}, env={"FMS_PERF_ALLOW": allowed}).process.wait()
        return time.perf_counter() - began

    show("A trial that does nothing", [(whole(None), whole("all")) for _ in range(7)])


def job(image, command, **container):
    pod = {"containers": [{"name": "main", "image": image, "command": command, **container}]}
    pod["volumes"] = [{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}]
    return json.dumps({"kind": "Job", "metadata": {"name": "real"}, "spec": {"template": {"spec": pod}}})


def long_command(folder):
    (folder / "job.json").write_text(job("registry.invalid/t:1", ["sh", "-c", ":\n" * 300_000]))
    began = time.perf_counter()
    done = fms_perf(folder, "render", "--from=job.json", "1", "2")
    print(f"render --from on 300,000 lines: {time.perf_counter() - began:.1f} s, exit {done.returncode}")
    print(done.stderr[:200], end="")


def in_a_pod(folder):
    """Pods run one after another, so each gives its fastest time. The lab's claims are in memory."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted", "lab.fms-perf.dev/uid": "1000010000"}
    kubectl(
        "create",
        "-f",
        "-",
        input={"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cost", "labels": labels}},
    )
    namespace = Namespace("cost", 1000010000, folder)
    wait_until(lambda: namespace.kubectl("get", "serviceaccount", "default", check=False).returncode == 0)
    Lab(os.environ["FMS_PERF_LAB"]).volume(namespace, "work")
    image = Images(os.environ["FMS_PERF_TEST_REGISTRY"]).python()
    mounts = [{"name": "work", "mountPath": "/work"}]
    (folder / "job.json").write_text(
        job(image, ["python", "-c", WORK + ALONE], workingDir="/work", volumeMounts=mounts)
    )
    free = "--set=variants.1.env.FMS_PERF_ALLOW=all"
    namespace.fms_perf("compare-images", image, image, "--from=job.json", "--max-runs=4", free)
    [run] = store.runs(namespace.results)
    figures = {True: [], False: []}
    for log in sorted(run.trial_folder.glob("*.log")):
        [line] = [line for line in log.read_text().splitlines() if line.startswith("figures ")]
        figures["confined" in line].append(json.loads(line.removeprefix("figures ")))
    for work in TURNS:
        show(f"A {work} in a pod", [(a[work], b[work]) for a, b in zip(figures[True], figures[False], strict=True)])


if __name__ == "__main__":
    for measure in on_this_machine, long_command, *[in_a_pod] * ("FMS_PERF_LAB" in os.environ):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name))
