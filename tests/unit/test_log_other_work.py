"""Time that a log shows outside training counts, once, and nothing else is taken for it."""

import pytest

from fms_perf import logs
from fms_perf.logs import folders
from tests.evidence import check_files
from tests.other_words import bar, compare, lines, record, summary

TRAINING = "".join(bar(n, 200, 2 * n, 2) + "\n" + record(n) for n in (100, 200))
END = summary(400.0)
EVALUATED = "{'eval_loss': 1.5, 'eval_runtime': 60.0, 'eval_samples_per_second': 5.0, 'epoch': 1.0}\n"


@pytest.mark.parametrize(
    ("text", "phases"),
    [
        (bar(0, 200, 0, 2) + bar(50, 200, 100, 2) + "\n" + TRAINING + END + bar(200, 200, 400, 2), {}),
        (record(100) + EVALUATED + bar(30, 30, 60, 2) + "\n" + record(200) + END, {}),
        (TRAINING + END + bar(30, 30, 59, 2) + "\n" + EVALUATED + "  eval_runtime = 0:01:00.00\n", {"evaluation": 60}),
        (TRAINING + END + bar(30, 30, 60, 2), {"evaluation": 60}),
        ("".join(record(n) + summary(4.0 * n) + EVALUATED for n in (90, 100, 110)), {"evaluation": 60}),
        ("Time to load fused_adam op: 31.5 seconds\n" * 8 + TRAINING + END, {"loading": 31.5}),
        ("[10:00:08] Tokenising took 1h 20m\n" + TRAINING + END, {"data preparation": 4800}),
        (TRAINING + END + "Saved the checkpoint of step 200 in 1.5 min\n", {"saving": 90}),
        (bar(4, 4, 120, 30, "Loading checkpoint shards: ") + "\n" + TRAINING + END, {"loading": 120}),
        (bar(4, 4, 120, 30, "Downloading shards: ") + "\n" + TRAINING + END, {}),
        ((bar(0, 9, 0, 5, "Map: ") + bar(9, 9, 45, 5, "Map: ") + "\n") * 2 + TRAINING + END, {"data preparation": 90}),
        ("Saving checkpoint at 10:00:08\nEvaluating every 600 s\nload timeout: 1800s\n" + TRAINING + END, {}),
        ("eval_steps=500, save_steps=500\nModel loaded, time: 10:00:08\n" + TRAINING + END, {}),
    ],
)
def test_what_counts(tmp_path, text, phases):
    (tmp_path / "log").write_text(text)
    assert logs.read_file(tmp_path / "log")[-1].phases == phases


def test_the_files_of_one_run_are_read_together(tmp_path):
    (tmp_path / "job.out").write_text(TRAINING + END)
    (tmp_path / "job.err").write_text(bar(9, 9, 45, 5, "Map: "))
    assert [run.phases for run in folders.read(tmp_path).runs] == [{"data preparation": 45}]


def stamped(start):
    return f"2026-03-02T{start}:00.1Z starting\n2026-03-02T12:00:00.1Z {record(100)}2026-03-02T12:03:20.1Z {END}"


def own_loop(seconds):
    def line(n):
        return f"iter {n}/100: loss 2.4, time 1000.0ms" + f"\nval loss 2.5, eval took {seconds}s" * (n % 50 == 0)

    return lines(line, range(1, 101))


CASES = {
    "only the candidate tokenises": compare(lambda text: text + END, "", bar(9, 9, 900, 100, "Map: ") + "\n", exit=4),
    "only the baseline tokenises": compare(lambda text: text + END, bar(9, 9, 900, 100, "Map: ") + "\n", "", exit=0),
    "a small share of the job": compare(lambda s: f"Model loaded in {s} s\n{END}", 20, 45, exit=0),
    "a longer job": compare(lambda n: f"Tokenized in {n} s\n" + summary(2.0 * n, steps=n), 200, 800, exit=4),
    "a silence before training": compare(stamped, "11:55", "10:40", exit=4),
    "the same silence": compare(stamped, "11:50", "11:50", exit=0),
    "a column for evaluation": compare("model,tokens/s,eval_runtime\na,9,{}\n".format, 140, 560, "csv"),
    "evaluations between step lines": compare(own_loop, 10, 40, change={"full_run_time": 0.5, "step_time": 0}),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case, tmp_path, capsys):
    check_files(tmp_path, capsys, *CASES[case])
