"""Each format, bare and under everything that is wrapped around a log on its way to the user."""

import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import logs
from fms_perf.errors import UsageError
from fms_perf.logs import blocks, records

SAMPLES = Path(__file__).parents[1] / "data" / "logs"
SUMMARY = "{'train_runtime': 61.5, 'train_samples_per_second': 8.0, 'train_loss': 2.5, 'epoch': 1.0}\n"


def each_line(before, after=b""):
    return lambda data: b"".join(before + line + after + b"\n" for line in data.removesuffix(b"\n").split(b"\n"))


def cri(data, width=37):
    stamp, written = b"2027-01-02T06:00:00.123456789+01:00 ", []
    for line in data.removesuffix(b"\n").split(b"\n"):
        *parts, end = [line[start : start + width] for start in range(0, len(line) or 1, width)]
        written += [b"stdout P " + part + b"\n" + stamp + b"stderr F noise" for part in parts] + [b"stdout F " + end]
    return each_line(stamp)(b"\n".join(written).replace(b"\n" + stamp, b"\n"))


WRAPPINGS = {
    "bare": lambda data: data,
    "gzip": gzip.compress,
    "windows": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "powershell": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "rotated in place": lambda data: bytes(64) + b"\n" + data,
    "kubectl": each_line(b"[pod/tune-master-0/pytorch] 2027-01-02T06:00:00.123456789Z "),
    "rank": each_line(b"[default0]:"),
    "colour": each_line(b"\x1b[1;32m", b"\x1b[0m"),
    "cri": cri,
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "a.log"

    def read(data):
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return logs.read_file(path)[-1]

    return read


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.log")), ids=lambda path: path.stem)
def test_samples(read, sample, monkeypatch):
    expected = json.loads(sample.with_suffix(".expect.json").read_text())
    wrappings = ["bare", "gzip", "windows"] if sample.stem.startswith("cri") else WRAPPINGS
    for block, wrapping in [(blocks.BLOCK, name) for name in wrappings] + [(64, "bare"), (300, "bare")]:
        monkeypatch.setattr(blocks, "BLOCK", block)
        run = read(WRAPPINGS[wrapping](sample.read_bytes()))

        assert (run.outcome, run.steps) == (expected["outcome"], expected["steps"]), (block, wrapping)
        assert expected.get("metrics", {}).items() <= run.metrics.items(), (block, wrapping)
        assert expected.get("packages", {}).items() <= run.packages.items(), (block, wrapping)
        assert "metrics" in expected or not run.metrics


def test_megatron_times_and_losses_are_per_step(read):
    lm, deepspeed = (read((SAMPLES / f"megatron-{name}.log").read_bytes()).ranks[0] for name in ("lm", "deepspeed"))

    assert lm.seconds == pytest.approx([5.9183] * 10 + [3.2076] * 10 + [3.1881] * 10 + [3.2149] * 10)
    assert lm.peak_gpu_memory == int(61230.40625 * 2**20)
    assert deepspeed.seconds == [31.84, 12.61, 12.48, 12.52, 12.47]
    assert deepspeed.loss[:2] == [None, 10.93412]


def test_megatron_that_stops_or_diverges(read):
    lines = (SAMPLES / "megatron-lm.log").read_text().splitlines(keepends=True)
    torn = read("".join(lines[:4]) + lines[4][:150])
    lost = "".join(lines[:4]) + re.sub(
        r"lm loss: \S+ \| |(?<=nan iterations: {3})0", lambda m: "9" * (m[0] == "0"), "".join(lines[4:])
    )

    assert (torn.outcome, torn.steps, torn.planned_steps) == ("incomplete", 2, 40)
    assert read(lost).outcome == "diverged"


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(("indent", "loss"), [(None, "avg_loss"), (4, "total_loss")])
def test_instructlab(read, wrapping, indent, loss):
    step = {"overall_throughput": 16.0, "batch_size": 8, "cuda_mem_allocated": 1.5, "total_samples": 24, loss: 2.5}
    steps = [{"epoch": 0, "step": n, "rank": rank, "samples_seen": 8 * n} | step for n in (1, 2, 3) for rank in (0, 8)]
    text = "".join(json.dumps(record, indent=indent) + "\n" for record in [{"script_params": {"lr": 1}}, *steps])
    run = read(WRAPPINGS[wrapping](text.encode()))

    assert (run.outcome, run.steps) == ("ok", 3)
    assert (run.ranks[0].seconds, run.ranks[0].loss) == ([0.5] * 3, [2.5] * 3)


def test_the_masters_summary_counts_wherever_it_stands(read):
    run = read(f"[pod/j-worker-0/c] {SUMMARY.replace('61.5', '70.0')}[pod/j-master-0/c] {SUMMARY}")

    assert (run.metrics["train_runtime"], run.notes) == (61.5, [])
    assert read(f"[rank10]: {SUMMARY.replace('61.5', '70.0')}[rank2]: {SUMMARY}").metrics["train_runtime"] == 61.5


def test_a_metrics_block_of_several_days(read):
    run = read("***** train metrics *****\n  train_loss = 1.5\n  train_runtime = 2 days, 1:00:00.25\nlr = 3\n")

    assert run.metrics == {"train_loss": 1.5, "train_runtime": 176400.25}


def test_a_checkpoints_state_is_finished_only_at_the_last_step(read):
    def state(step):
        return json.dumps({"global_step": step, "log_history": [{"epoch": 1, "loss": 2.0}], "max_steps": 9}, indent=2)

    assert [read(state(step)).outcome for step in (4, 9)] == ["incomplete", "ok"]


def test_rates_of_a_run_that_stopped_early_are_not_believed(read):
    summary = (
        "{'train_runtime': 30.0, 'train_samples_per_second': 40.0, 'train_steps_per_second': 5.0, 'train_loss': 2}"
    )
    run = read(f"\r 10%|#   | 15/150 [00:30<04:30,  2.00s/it]{summary}\n")

    assert (run.outcome, run.ranks[0].seconds, run.notes[0].kind) == ("ok", [2.0] * 15, "stopped-early")


def test_packages(read):
    run = read(
        "Package      Version\n------------ -------\nPyYAML       6.0.1\ntransformers 4.41.2\n\n"
        "Collecting transformers==4.39.0\nSuccessfully installed huggingface-hub-0.23.2 transformers-4.40.2\n"
        "torch==2.3.0\ntuning @ git+https://bob:hunter2@example.org/t.git@abc\n"
        "flash_attn @ file:///w/flash_attn-2.5.8%2Bcu122-cp311-cp311-linux_x86_64.whl#sha256=00\n" + SUMMARY
    )

    assert run.packages == {
        "pyyaml": "6.0.1",
        "transformers": "4.40.2",
        "huggingface-hub": "0.23.2",
        "torch": "2.3.0",
        "tuning": "git+https://***@example.org/t.git@abc",
        "flash-attn": "2.5.8+cu122",
    }


def test_copies_are_not_counted_in_a_log_too_long_to_remember(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 1000)
    for name, value in ("_KEPT_TEXT", 1000), ("_HASHES", 500), ("_RECENT", 100):
        monkeypatch.setattr(records, name, value)

    assert read("".join(f"{{'loss': 1.0, 'epoch': {n}}}\n" * 3 for n in range(2000))).steps == 2000


def test_a_cut_off_archive_is_a_cut_off_log(read):
    text = "".join(f"{{'loss': {n**0.5}, 'epoch': {n}}}\n" for n in range(1000)) + SUMMARY
    run = read(gzip.compress(text.encode())[:5000])

    assert run.outcome == "incomplete" and 100 < run.steps < 1000


@pytest.mark.parametrize(
    "piece", ["{'loss': ", "Error: ", "iteration 1/ 2 | elapsed time per iteration ", "a==1;", "\r", "9"]
)
def test_one_enormous_line(read, piece):
    assert read(piece * (3_000_000 // len(piece)) + SUMMARY).metrics["train_runtime"] == 61.5


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "is empty"), (b" \n", "is empty"), (bytes(range(256)) * 9, "binary"),
     (b"\x1f\x8b\x08 not an archive", "Cannot read")],
)  # fmt: skip
def test_files_that_are_not_logs(read, data, message):
    with pytest.raises(UsageError, match=message):
        read(data)


@given(
    st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=20), st.sampled_from(["{!r}", "'{:.4g}'", "np.float64({!r})"])
)
def test_any_value_in_any_spelling(read, values, spelling):
    steps = "".join(
        f"\r 5%|#| 1/20 [00:01<00:19]{{'loss': {spelling.format(v)}, 'epoch': {n}}}\n" for n, v in enumerate(values)
    )
    run = read(steps + SUMMARY.replace("61.5", spelling.format(values[0])))

    assert run.steps == len(values) and run.metrics["train_runtime"] == pytest.approx(values[0], rel=1e-3)


@given(st.lists(st.tuples(st.sampled_from(sorted(SAMPLES.glob("*.log"))), st.integers(0, 2000), st.integers(0, 900))))
def test_any_jumble_of_pieces_can_be_read(read, pieces):
    run = read(b"start\n" + b"".join(path.read_bytes()[start : start + size] for path, start, size in pieces))

    assert (run.outcome == "ok") == (run.evidence is None)
