"""Several writers, a full disk and a damaged record corrupt nothing and hide nothing."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import RootModel

from fms_perf import store
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Benchmark
from fms_perf.trial import Trial

TRAINER = Path(__file__).parents[1] / "standin_trainer/train.py"
FMS_PERF = [sys.executable, "-m", "fms_perf"]


def comparison(results, name="shared"):
    flags = ["--command", f"python {TRAINER}", "--set", "decision.steps=12", "--max-runs=1", "--gpus=0", "-o", "json"]
    return [
        *FMS_PERF,
        "compare-images",
        sys.executable,
        sys.executable,
        *flags,
        f"--name={name}",
        f"--results={results}",
    ]


def assert_whole(results):
    models = {"benchmark.json": Benchmark, "result.json": Result, "private.json": RootModel[dict[str, str]]}
    models |= dict.fromkeys([store._HISTORY, store._PRECEDENTS], store._Precedents)
    for path in results.rglob("*.json"):
        models.get(path.name, Trial).model_validate_json(path.read_bytes())
    assert not list(results.rglob(".*.json.*"))


def test_writers_of_one_benchmark_keep_apart_and_a_damaged_record_hides_no_other(tmp_path):
    writers = [subprocess.Popen(comparison(tmp_path), stdout=subprocess.PIPE) for _ in range(3)]
    ids = sorted(json.loads(writer.communicate()[0])["run"] for writer in writers)
    runs = store.runs(tmp_path)
    assert [run.id for run in runs] == ids and [len(run.trials()) for run in runs] == [2, 2, 2]
    assert_whole(tmp_path)

    for damaged in runs[0].path / "result.json", next(runs[1].trial_folder.glob("*.json")):
        damaged.write_bytes(damaged.read_bytes()[:100])
    assert len(store.load(tmp_path)) == 5
    history = subprocess.run(
        [*FMS_PERF, "history", f"--results={tmp_path}", "-o", "json"], capture_output=True, text=True
    )
    assert history.returncode == 0 and "damaged" in history.stderr
    assert ids[1] in history.stdout and ids[2] in history.stdout


def test_a_full_disk_fails_the_run_and_spoils_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    private = ["unshare", "--mount", *["--map-root-user"] * (os.getuid() != 0), "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m none disk"
    if sys.platform != "linux" or subprocess.run([*private, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("needs to mount a tmpfs in a private namespace")
    run, free = shlex.join(comparison(disk)), [0, 2, 4, 9]
    script = [mount, run, "cp -r disk before"]
    for pages in free:  # so that the disk fills at each stage of a run in turn
        script += [f"cat /dev/zero > disk/filler; truncate -s -{pages * 4096} disk/filler"]
        script += [f"{run} 2> said-{pages}; echo $? > code-{pages}", f"cp -r disk full-{pages}; rm disk/filler"]
        script += [
            f"{run} > resumed-{pages}" if pages == free[-1] else "ls -d disk/shared/* | tail -n +2 | xargs rm -rf"
        ]
    subprocess.run([*private, "\n".join([*script, "cp -r disk after"])], cwd=tmp_path, capture_output=True)

    [earlier] = store.runs(tmp_path / "before")
    for pages in free:
        said, full = (tmp_path / f"said-{pages}").read_text(), tmp_path / f"full-{pages}"
        assert (tmp_path / f"code-{pages}").read_text() == "3\n", said
        assert "No space left" in said and "Traceback" not in said, said
        assert_whole(full)
        first, *rest = store.runs(full)
        assert (first.result(), first.trials()) == (earlier.result(), earlier.trials())
        # A log that the disk cut short must not be held against a variant.
        assert {trial.outcome for run in rest for trial in run.trials()} <= {"ok"}
    assert [[trial.outcome for trial in run.trials()] for run in store.runs(tmp_path / "after")] == [["ok", "ok"]] * 2
    assert json.loads((tmp_path / f"resumed-{free[-1]}").read_text())["comparisons"][0]["pairs"] == 1
