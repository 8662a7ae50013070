"""The profiler under the real entrypoint and real releases of the Trainer."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from fms_perf import logs
from fms_perf.backends import environments
from fms_perf.judge.causes import profiles
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Slot

MAIN = Path(__file__).parents[2] / "entrypoint" / "fmsperf_main.py"
PLANTED = Path(__file__).with_name("planted_trainer.py")


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    def run(release, plant=None):
        variant = {"name": release, "packages": [f"transformers=={release}"], "env": {"PLANT": plant or ""}}
        python = environments.for_variant(Spec(variants=[variant]).variants[0])
        spec = Spec(variants=[variant], workload={"command": [str(python.python), str(PLANTED)] if plant else []})
        folder = tmp_path_factory.mktemp("profiled")
        launch = Launch(Slot(variant=release), spec, spec.variants[0], steps=8, profile=True)
        (folder / "settings.json").write_text(json.dumps(launch.settings()))
        env = {"PYTHONPATH": str(python.overlay), "FMS_PERF_WORK": str(folder), "OMP_NUM_THREADS": "1"}
        env |= {"CUDA_VISIBLE_DEVICES": ""}
        with (folder / "log").open("wb") as log:
            subprocess.run(
                [python.python, MAIN, folder / "settings.json"], env=os.environ | env, stdout=log, stderr=log
            )
        measured = logs.read([folder / "log"])
        assert (measured.outcome, bool(measured.profile)) == ("ok", True), (folder / "log").read_text()[-3000:]
        return measured

    return run


@pytest.fixture(scope="module")
def unplanted(profiled):
    return profiled("4.37.2", "nothing")


def test_the_mask_of_transformers_4_38_comes_first(profiled):
    top = profiles.compare(profiled("4.37.2"), profiled("4.38.2")).functions[0]
    assert (top.file, top.phase) == ("transformers/models/llama/modeling_llama.py", "forward")
    assert "mask" in top.name
    assert "mask" in top.lines[0].name


@pytest.mark.parametrize(
    ("plant", "function", "line", "phase"),
    [
        ("collator", "make_batch", "copy.deepcopy(BALLAST)", "data loading"),
        ("step", "PlantedTrainer.training_step", "time.sleep(0.4)", "other"),
        ("optimizer", "PlantedAdam.step", "torch.rand(2_500_000).sort()", "optimizer"),
    ],
)
def test_a_planted_slowdown_comes_first(profiled, unplanted, plant, function, line, phase):
    diff = profiles.compare(unplanted, profiled("4.37.2", plant))
    top = diff.functions[0]
    assert (top.name, top.lines[0].name) == (function, line)
    assert PLANTED.read_text().splitlines()[top.lines[0].number - 1].strip() == line
    assert top.phase == max(diff.phases, key=lambda cost: cost.added).name == phase
    assert all(cost.baseline > 0 for cost in diff.phases if cost.name in ("forward", "backward"))
