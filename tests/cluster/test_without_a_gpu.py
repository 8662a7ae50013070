"""What is done before a GPU is held."""

import shlex

from fms_perf import store
from tests.cluster.kube_trials import leftovers
from tests.lab import packages
from tests.lab.cluster import wait_until
from tests.lab.images import Images

FLAGS = "--command", shlex.join(Images.standin_command), "--max-runs=1", "--set=decision.steps=5"


def test_images_are_pulled_by_pods_that_are_no_trials(namespace, images):
    sides = [images.python(f"{namespace.name}:{tag}", files={"/app/mark": namespace.name + tag}) for tag in "ab"]
    done = namespace.fms_perf("compare-images", *sides, *FLAGS)
    [run] = store.runs(namespace.results)
    trials = run.trials()
    assert [trial.outcome for trial in trials] == ["ok", "ok"], done.stdout + done.stderr
    pulling = {event["involvedObject"]["name"] for event in namespace.get("events") if event["reason"] == "Pulling"}
    assert len(pulling) == 2 and not pulling & {pod for trial in trials for pod in trial.placement.pods}
    wait_until(lambda: not leftovers(namespace))


def test_with_a_cache_an_overlay_is_installed_before_its_trial(namespace, python_image, lab):
    cache = lab.volume(namespace, "cache")
    wheels = {("extra", "1"): packages.distribution("extra", "1", {"extra.py": ""})}
    with packages.index(lab.address, namespace.folder / "index", wheels) as index:
        sides = python_image, f"{python_image}+extra==1"
        done = namespace.fms_perf("compare-images", *sides, *FLAGS, *index, "--set=cluster.cacheClaim=cache")
    [run] = store.runs(namespace.results)
    assert [trial.outcome for trial in run.trials()] == ["ok", "ok"], done.stdout + done.stderr
    [installed] = cache.glob("overlay-*/extra.py")
    assert installed.stat().st_ctime < run.trials()[0].placement.created
