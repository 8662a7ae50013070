"""`parse` and `compare` as users call them."""

import gzip
import io
import json
import random
import sys
from pathlib import Path

import pytest

from fms_perf import store
from fms_perf.cli.app import execute
from fms_perf.judge.recorded import unpaired
from fms_perf.result.model import Result
from fms_perf.spec.files import validate
from tests.made_trials import make

SAMPLES = Path(__file__).parents[1] / "data" / "logs"


def summary(runtime, samples=52002, steps=3250, loss=2.2878):
    rates = {
        "train_samples_per_second": round(samples / runtime, 3),
        "train_steps_per_second": round(steps / runtime, 3),
    }
    return f"{ {'train_runtime': runtime, **rates, 'train_loss': loss, 'epoch': 1.0} }\n"


def megatron(seconds, count=20, total=20, batch=64):
    return "".join(
        f" iteration {n}/ {total} | elapsed time per iteration (s): {seconds * (5 if n == 1 else 1):.2f} | "
        f"global batch size: {batch} | lm loss: {9 - n / 10:.6E} | number of nan iterations: 0 |\n"
        for n in range(1, count + 1)
    )


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    """A file, or for a list or dictionary a folder of them."""
    if isinstance(content, str):
        Path(name).write_text(content)
        return name
    Path(name).mkdir()
    for file, text in (
        content.items() if isinstance(content, dict) else ((f"{n}.log", t) for n, t in enumerate(content))
    ):
        (Path(name) / file).write_text(text)
    return name


@pytest.fixture
def compare(capsys):
    def compare(before, after, *flags):
        code = execute(["compare", save("before", before), save("after", after), *flags, "-o", "json"])
        document = json.loads(capsys.readouterr().out)
        found = document["comparisons"][0] if document["comparisons"] else document
        return code, found, {finding["kind"]: finding["message"] for finding in found["findings"]}

    return compare


@pytest.mark.parametrize(
    ("runtime", "loss", "change"), [(1391.6176, 2.28785862, 0.678), (1404.3311, 2.28782016, 0.693)]
)
def test_two_summary_lines(compare, runtime, loss, change):
    code, found, findings = compare(summary(829.2865, loss=2.2878149), summary(runtime, loss=loss))

    metrics = found["metrics"]
    assert (code, found["verdict"], found["paired"], list(findings)) == (1, "regression", False, ["unconfirmed"])
    assert [round(metrics[name]["change"], 3) for name in ("run_time", "step_time")] == [change, change]
    assert metrics["step_time"]["baseline"] == pytest.approx(829.2865 / 3250)
    assert (metrics["run_time"]["interval"], metrics["loss"]["verdict"]) == (None, "unchanged")


@pytest.mark.parametrize(("runtime", "flags", "code"), [(109, [], 0), (111, [], 1), (104, ["--threshold", "3%"], 1)])
def test_a_single_run_is_judged_against_ten_percent(compare, runtime, flags, code):
    assert compare(summary(100), summary(runtime), *flags)[0] == code


@pytest.mark.parametrize(
    ("times", "verdict"),
    [([100.5, 99, 101], "unchanged"), ([108, 107, 109, 108], "regression"), ([80, 81], "improvement"),
     ([90, 110, 125], "inconclusive")],
)  # fmt: skip
def test_folders_get_an_interval(compare, times, verdict):
    _, found, findings = compare([summary(time) for time in (100, 101, 99.5)], [summary(time) for time in times])

    low, high = found["metrics"]["step_time"]["interval"]
    assert found["verdict"] == verdict and low < found["metrics"]["step_time"]["change"] < high and not findings


def test_the_unpaired_test_keeps_its_error_rate():
    luck = random.Random(1)
    changes = [
        unpaired.change(
            *([luck.lognormvariate(0, noise) for _ in range(runs)] for runs, noise in ((3, 0.1), (6, 0.03))), 0.05
        )
        for _ in range(1000)
    ]

    assert sum(change.interval[0] < 0 < change.interval[1] for change in changes) >= 920
    assert sum(change.verdict == "regression" for change in changes) <= 40


@pytest.mark.parametrize("after", [[summary(110.0), summary(692.0)], summary(110.0) + summary(692.0)])
def test_two_modes_are_unstable(compare, after):
    code, _, findings = compare([summary(550), summary(560)], after)

    assert code == 4 and "110" in findings["unstable"] and "692" in findings["unstable"]


@pytest.mark.parametrize(("runtime", "code", "change"), [(83.0, 0, 0), (140.0, 1, 0.69)])
def test_runs_of_different_length_go_by_rate(compare, runtime, code, change):
    result, found, findings = compare(summary(829.2865), summary(runtime, samples=5200, steps=325, loss=3.1))

    assert result == code and "loss" not in found["metrics"]
    assert [round(metric["change"], 2) for metric in found["metrics"].values()] == [change, change]
    assert "52,002 and 5,200 samples" in findings["different-length"]


@pytest.mark.parametrize(
    ("before", "after"), [(summary(100), summary(100, steps=1625)), (megatron(1), megatron(2, batch=128))]
)
def test_a_larger_batch_is_not_a_slowdown(compare, before, after):
    code, _, findings = compare(before, after)

    assert code == 0 and "different-work" in findings


@pytest.mark.parametrize(("after", "code"), [(megatron(3), 1), (megatron(2, 60, 60), 0), (megatron(2, 12), 4)])
def test_megatron_logs(compare, after, code):
    result, found, _ = compare(megatron(2), after)

    assert result == code and found["metrics"]["step_time"]["baseline"] == 2
    assert found["metrics"]["loss"]["verdict"] == "unchanged"


def test_progress_bars_of_runs_that_are_still_going(compare):
    bar = "\r  1%|   | 1000/100000 [{}<66:00:00,  2.40s/it]"
    code, found, _ = compare(bar.format("40:00"), bar.format("50:00"))

    assert (code, found["metrics"]["step_time"]["candidate"]) == (1, 3)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [("decoy-nccl-warn", "gpu-oom-masked-by-nccl", 1), ("decoy-nccl-warn", "nan-loss", 1),
     ("gated-model", "decoy-nccl-warn", 3), ("decoy-nccl-warn", "cut-off-mid-record", 4),
     ("decoy-nccl-warn", "cut-off-running-throughput", 4), ("cut-off-mid-record", "cut-off-mid-record", 4)],
)  # fmt: skip
def test_runs_that_failed(before, after, code):
    assert execute(["compare", str(SAMPLES / f"{before}.log"), str(SAMPLES / f"{after}.log")]) == code


def test_a_run_that_trained_nothing_is_no_improvement(compare):
    code, _, findings = compare(summary(100), summary(0.01, loss=0.0))

    assert code == 4 and "nothing-trained" in findings


def test_the_files_of_one_run_count_once(compare):
    def job(time, version):
        results = json.dumps({"train_runtime": time, "train_loss": 2.2878})
        pods = {"tune-master-0.log": summary(time), "tune-worker-0.log": summary(time + 0.5)}
        return pods | {"train_results.json": results, "requirements.txt": f"trl=={version}\n", "notes": "hello"}

    code, found, findings = compare(job(100, "0.8.6"), job(150, "0.9.3"))

    assert (code, found["pairs"], found["packages"]) == (
        1,
        1,
        {"trl": ["0.8.6", "0.9.3"]},
    ) and "unconfirmed" in findings


def stored(steps):
    benchmark = validate({"spec": {"variants": [{"name": name} for name in steps]}})
    with store.open_run(Path("fms-perf-results"), benchmark) as run:
        trials = {name: [make(name, n, step=step * (1 + n / 500)) for n in range(3)] for name, step in steps.items()}
        for trial in (trial for side in trials.values() for trial in side):
            run.add(trial)
        run.finish(Result.of([unpaired.compare(tuple(steps), *trials.values())]), "")
    return run


def test_stored_runs(capsys):
    monday, tuesday = stored({"pinned": 0.1, "mon": 0.1}), stored({"pinned": 0.1, "tue": 0.15})

    assert execute(["compare", monday.id, str(tuesday.path), "-o", "json"]) == 1
    found = json.loads(capsys.readouterr().out)["comparisons"]
    assert [(each["candidate"], each["verdict"], each["pairs"]) for each in found] == [
        (f"{tuesday.id}:pinned", "unchanged", 3),
        (f"{tuesday.id}:tue", "regression", 3),
    ]
    assert execute(["compare", f"{monday.id}:mon", f"{tuesday.path}:pinned"]) == 0


@pytest.mark.parametrize(("startup", "verdict"), [(1, "unchanged"), (10, "unchanged"), (60, "regression")])
def test_start_up_matters_as_a_share_of_the_run(startup, verdict):
    sides = [[make(startup=time + n / 10) for n in range(3)] for time in (5, startup)]

    assert unpaired.compare(("a", "b"), *sides).verdict == verdict


def test_an_export_is_a_reference_for_a_later_run(capsys):
    execute(["report", stored({"a": 0.1, "b": 0.1}).id, "-o", "csv"])
    save("reference.csv", capsys.readouterr().out)

    assert execute(["compare", "reference.csv", stored({"a": 0.1, "b": 0.1}).id]) == 0
    assert execute(["compare", "reference.csv", stored({"a": 0.1, "b": 0.2}).id]) == 1


@pytest.mark.parametrize("output", ["table", "json", "markdown", "csv", "junit", "html"])
def test_tables_in_every_format_with_the_lost_row_first(capsys, monkeypatch, output):
    save("before.csv", "model,gpus,tokens/s\nkept,1,100\nslower,1,100\nvanished,8,80\n")
    pasted = b"| model | gpus | tokens/s |\n|-|-|-|\n| kept | 1.0 | 101 |\n| slower | 1 | 60 |\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pasted)))
    lists = [save("old.txt", "torch==2.1.2\n"), save("new.txt", "torch==2.2.2\n")]

    assert execute(["compare", "before.csv", "-", "--requirements", *lists, "-o", output]) == 1
    text = capsys.readouterr().out
    assert text.index("vanished") < text.index("slower") < text.index("kept")
    assert "2.2.2" in text or output == "csv"


def test_parse(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(summary(100.0).encode()))))

    assert execute(["parse", "-", str(SAMPLES / "undefined-symbol.log"), "-o", "json"]) == 0
    piped, failed = json.loads(capsys.readouterr().out)
    assert (piped["outcome"], piped["steps"], piped["metrics"]["train_runtime"]) == ("ok", 0, 100)
    assert (failed["outcome"], failed["packages"]["torch"]) == ("dependency", "2.7.0")
    assert execute(["parse", str(SAMPLES / "shm-bus-error.log")]) == 0
    assert "/dev/shm is too small" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("parse", "Name a log"),
        ("parse nowhere.log", "No such file"),
        ("parse a.log --colour", "--colour"),
        ("parse empty", "is empty"),
        ("compare a.log nowhere", "no such file, folder or run"),
        ("compare a.log prose", "neither a log"),
        ("compare a.log t.csv", "two of a kind"),
        ("compare a.log folder", "holds no training logs"),
        ("compare a.log a.log --key model", "--key is for tables"),
        ("compare a.log a.log --threshold 500", "between 0 and 100%"),
        ("compare a.log a.log --requirements prose prose", "lists no versions"),
        ("compare - -", "Only one side"),
    ],
)
def test_bad_input(capsys, arguments, message):
    for name, content in {
        "a.log": summary(9),
        "empty": "",
        "prose": "hi",
        "t.csv": "a,loss\nb,1",
        "folder": [],
    }.items():
        save(name, content)

    assert execute(arguments.split()) == 2
    assert message in capsys.readouterr().err
