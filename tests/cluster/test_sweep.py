import json


def test_a_sweep_runs_in_an_image(namespace, python_image):
    done = namespace.fms_perf(
        *("sweep", "--image", python_image, "--backend", "job", "--gpus", "0", "--repeat-times", "1", "-o", "json"),
        *("--base-cmd", "/app/standin_trainer/train.py --steps 5", "--variations", "--step 0.2|--step 0.002"),
    )
    assert done.returncode == 0, done.stderr
    ranking = json.loads(done.stdout)["ranking"]
    assert (ranking["base"], ranking["best"]) == ("--step 0.2", "--step 0.002")
