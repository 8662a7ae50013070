"""Bisection over real images, with the stand-in trainer. Effects are large, so that a busy machine cannot hide them."""

import json
import signal

import pytest

from tests.lab import packages
from tests.lab.cluster import wait_until

FAST, SLOW = "0.01", "0.06"
LIBRARIES = [f"lib{letter}" for letter in "abcdefgh"]
# What a step costs depends on the code of the libraries that are really imported.
TRAIN = f"""
import importlib, os, runpy
slow = all(importlib.import_module(name).NEW for name in os.environ["GUILTY"].split(","))
os.environ["STANDIN_STEP"] = "{SLOW}" if slow else "{FAST}"
runpy.run_path("/app/standin_trainer/train.py", run_name="__main__")
"""
FLAGS = ["--backend=job", "--threshold=25%", "-o=json", "--set=decision.steps=8", "--command=python /app/train.py"]


def library(name, version):
    return packages.distribution(name, version, {f"{name}.py": f"NEW = {version == 2}\n"})


@pytest.fixture
def index(lab, tmp_path):
    """Settings that give pods an index with both versions of each library."""
    wheels = {(name, version): library(name, version) for name in LIBRARIES for version in (1, 2)}
    with packages.index(lab.address, tmp_path / "index", wheels) as flags:
        yield flags


def with_libraries(images, name, version, **options):
    files = {f"/site/{path}": text for lib in LIBRARIES for path, text in library(lib, version).items()}
    options["env"] = {"PYTHONPATH": "/site", **options.get("env", {})}
    return images.python(name, files=files | {"/app/train.py": TRAIN}, **options)


def assert_guilty(result, guilty):
    assert len(result["comparisons"][0]["packages"]) == 8
    assert (result["packages"], result["pin"]) == (guilty, [f"{name}==1" for name in guilty]), result["steps"]
    assert (result["steps"][-1]["purpose"], result["steps"][-1]["answer"]) == ("pin", "good")


def test_from_16_tags_to_one_of_8_packages_past_a_broken_tag_and_an_interruption(namespace, images, index):
    tags = [f"{number * 7 % 16:x}c0ffee" for number in range(16)]  # like commits, they do not sort by time
    for number, tag in enumerate(tags):
        env = {"STANDIN_FAIL": "ImportError: undefined symbol"} if number == 8 else {}
        with_libraries(images, f"nightly:{tag}", 1 + (number >= 11), env=env, created=1_700_000_000 + 86400 * number)
    command = ["bisect", tags[0], tags[-1], f"--repository={images.registry}/nightly", "--set=env.GUILTY=libf"]

    interrupted = namespace.start_fms_perf(*command, *FLAGS, *index)
    wait_until(lambda: interrupted.poll() is not None or len(list(namespace.results.glob("*/*/trials/*.json"))) >= 7)
    interrupted.send_signal(signal.SIGTERM)
    assert interrupted.wait() == 130, interrupted.stderr.read()
    done = namespace.fms_perf(*command, *FLAGS, *index)

    assert (done.returncode, "Resuming" in done.stderr) == (1, True), done.stderr
    result = json.loads(done.stdout)
    assert (result["last_good"], result["first_bad"]) == (tags[10], tags[11])
    assert [f["message"].split(",")[0] for f in result["findings"] if f["kind"] == "skipped"] == [f"Skipped {tags[8]}"]
    assert_guilty(result, ["libf"])
    assert result["comparisons"][-1]["profile"]["functions"][0]["name"] == "spend"


def test_two_packages_that_are_slow_only_together(namespace, images, index):
    ends = [with_libraries(images, f"libraries:{version}", version) for version in (1, 2)]
    done = namespace.fms_perf(
        "bisect", *ends, "--set=env.GUILTY=libb,libg", "--set=decision.profile=never", *FLAGS, *index
    )
    assert done.returncode == 1, done.stderr
    assert_guilty(json.loads(done.stdout), ["libb", "libg"])
