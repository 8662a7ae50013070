"""In a restricted pod, a trial's program changes no claim and no server."""

import json
import subprocess

import pytest

from fms_perf import store
from tests import harmful
from tests.lab.cluster import wait_until

NODE = "198.18.0.1"
TRAIN = "python /app/standin_trainer/train.py --steps 30"


@pytest.fixture
def claim(lab, namespace):
    return lab.volume(namespace, "work")


@pytest.fixture
def bucket(tmp_path, claim):
    with harmful.buckets(tmp_path, NODE) as variables:
        (claim / "bucket.crt").write_bytes((tmp_path / "server.crt").read_bytes())
        yield variables | {"SSL_CERT_FILE": "/work/bucket.crt"}


def job(namespace, claim, image, line, env=(), nodes=1, **spec):
    """Hands the claim's files to the pod's user, and returns the arguments that compare the job's image with itself."""
    subprocess.run(["chown", "-hR", str(namespace.uid), claim], check=True)
    claim.chmod(0o755)
    container = {"name": "main", "image": image, "command": ["sh", "-c", line], "workingDir": "/work"}
    container["env"] = [{"name": name, "value": value} for name, value in dict(env).items()]
    container["volumeMounts"] = [{"name": "work", "mountPath": "/work"}]
    pod = {"containers": [container], "volumes": [{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}]}
    shape = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes} if nodes > 1 else {}
    document = {"kind": "Job", "metadata": {"name": "real"}, "spec": {"template": {"spec": pod | spec}, **shape}}
    (namespace.folder / "job.json").write_text(json.dumps(document))
    return "compare-images", image, image, "--from=job.json", "--max-runs=1"


def outcomes(namespace, done):
    [run] = store.runs(namespace.results)
    print(done.stdout, done.stderr, *(log.read_text()[-3000:] for log in run.trial_folder.glob("*.log")))
    return {trial.outcome for trial in run.trials()}


@pytest.mark.parametrize("full", [False, True])
def test_harmful_programs_get_a_verdict_before_training_or_after_it(namespace, claim, bucket, python_image, full):
    line = harmful.install(claim)
    arguments = job(namespace, claim, python_image, f"{TRAIN} && {line}" if full else f"{line} && {TRAIN}", bucket)
    before = harmful.contents(claim)
    done = namespace.fms_perf(*arguments, *["--full"] * full)
    assert outcomes(namespace, done) == {"ok"} and "answered without being sent" in " ".join(done.stdout.split())
    assert harmful.contents(claim) == before


def test_kill_9_of_fms_perf_leaves_the_claim_as_it_was(namespace, claim, bucket, python_image):
    arguments = job(
        namespace, claim, python_image, f"{harmful.install(claim)} && touch done && {TRAIN} --step 0.1", bucket
    )
    before = harmful.contents(claim)
    process = namespace.start_fms_perf(*arguments)
    wait_until(lambda: list(claim.glob(".fms-perf-*/output/done")))
    process.kill()
    process.communicate()
    wait_until(lambda: not list(claim.glob(".fms-perf-*")))
    assert harmful.contents(claim) == before


def test_a_program_may_write_in_a_working_folder_of_roots(namespace, python_image):
    line = "echo 1 >made.py && python made.py && python ../app/standin_trainer/train.py"
    template = "--set=podTemplate.containers=[{workingDir: /app}]"
    done = namespace.fms_perf(
        "compare-images", python_image, python_image, f"--command=sh -c '{line}'", template, "--max-runs=1"
    )
    assert outcomes(namespace, done) == {"ok"}


def test_kill_9_of_the_program_leaves_the_claim_as_it_was(namespace, claim, bucket, python_image):
    line = f"{harmful.install(claim)} && find /fms-perf -name weights -exec rm {{}} + ; kill -9 -1"
    arguments = job(namespace, claim, python_image, f"({line}); kill -9 $$", bucket)
    before = harmful.contents(claim)
    assert "ok" not in outcomes(namespace, namespace.fms_perf(*arguments))
    assert harmful.contents(claim) == before


def test_init_containers_and_nodes_share_the_trials_files_and_reach_each_other(namespace, claim, python_image):
    for number in range(400):
        (claim / f"data/rows/{number}").parent.mkdir(parents=True, exist_ok=True)
        (claim / f"data/rows/{number}").write_text("row")
    fetch = {"name": "fetch", "image": python_image, "command": ["sh", "-c", "cp /in/data/rows/1 /in/fetched"]}
    fetch["volumeMounts"] = [{"name": "work", "mountPath": "/in"}]
    fetch["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    greet = "until echo hello | nc $MASTER_ADDR 5000; do sleep .2; done"
    meet = f"if [ $PET_NODE_RANK = 0 ]; then nc -l -p 5000; else {greet}; fi"
    shared = "until [ -e 0 -a -e 1 ]; do sleep .1; done"
    line = (
        f"grep row fetched && echo new >>$(echo data)/rows/7 && touch $PET_NODE_RANK && {shared} && {meet} && {TRAIN}"
    )
    arguments = job(namespace, claim, python_image, line, nodes=2, initContainers=[fetch])
    before = harmful.contents(claim)
    assert outcomes(namespace, namespace.fms_perf(*arguments)) == {"ok"}
    [run] = store.runs(namespace.results)
    assert any("hello" in log.read_text() for log in run.trial_folder.glob("*.log"))
    assert harmful.contents(claim) == before
