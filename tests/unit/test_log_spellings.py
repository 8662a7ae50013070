"""Rewriting a figure in another unit, suffix or spelling never changes the verdict, and swapping the sides swaps it."""

import math
import random

import pytest

from fms_perf import logs, tables
from fms_perf.judge.recorded import rows, unpaired

SWAPPED = {"regression": "improvement", "improvement": "regression", "unchanged": "unchanged"}


def hms(seconds):
    return f"{int(seconds // 3600)}:{int(seconds % 3600 // 60):02}:{seconds % 60:07.4f}"


# For each kind of figure, how a cost (of which less is better) is written: the name, and the value.
SPELLINGS = {
    "step": [
        ("Speed (s/it)", lambda cost: f"{cost:.6f}"),
        ("Speed (it/s)", lambda cost: f"{1 / cost:.6f}"),
        ("Speed", lambda cost: f"{cost:.6f} s/it"),
        ("speed", lambda cost: f"{1 / cost:.6f}it/s"),
        ("Speed [ms/step]", lambda cost: f"{cost * 1000:,.4f}"),
        ("sec_per_step", lambda cost: f"{cost:.6e}"),
        ("steps/min", lambda cost: f"{60 / cost:.5f}"),
        ("train_steps_per_second", lambda cost: f"{1 / cost:.7f}"),
    ],
    "tokens": [
        ("tokens/s", lambda cost: f"{9000 / cost:.2f}"),
        ("Tokens per second", lambda cost: f"{9000 / cost:,.2f}"),
        ("tok/s", lambda cost: f"{9 / cost:.5f}k"),
        ("TPS", lambda cost: f"{0.009 / cost:.8f}M"),
        ("Throughput", lambda cost: f"{9 / cost:.5f}K tok/s"),
        ("throughput (k tokens/sec)", lambda cost: f"{9 / cost:.5f}"),
        ("tokens_per_minute", lambda cost: f"{540000 / cost:.1f}"),
    ],
    "memory": [
        ("Peak memory (GiB)", lambda cost: f"{cost * 10:.5f}"),
        ("peak_memory_mib", lambda cost: f"{cost * 10240:.2f}"),
        ("peak memory", lambda cost: f"{cost * 10.73741824:.5f} GB"),
        ("PeakMemory", lambda cost: f"{cost * 10240:,.2f}Mi"),
        ("peak_memory_in_bytes", lambda cost: f"{cost * 10 * 2**30:.0f}"),
    ],
    "run": [
        ("Total time (s)", lambda cost: f"{cost * 3000:.2f}"),
        ("total_time_min", lambda cost: f"{cost * 50:.4f}"),
        ("Total time", lambda cost: hms(cost * 3000)),
        ("total time", lambda cost: f"{int(cost * 50)}m {cost * 3000 % 60:.2f}s"),
        ("Total Time", lambda cost: f"{cost * 50 / 60:.6f} h"),
    ],
}


def of_tables(folder, luck, sides):
    read = []
    for name, value in sides:
        delimiter = luck.choice(["\t", " | ", ";"])
        value = value.translate(str.maketrans(".,", ",.")) if delimiter == ";" else value
        (folder / "t").write_text(f"model{delimiter}{name}\nsmall{delimiter}{value}\n")
        read.append(tables.read(folder / "t"))
    return rows.compare(*read).verdict


def of_logs(folder, luck, sides):
    read = []
    for name, value in sides:
        speed = [("step_time", "1.5000")] * ("emory" in name)
        line = luck.choice(["{}: {}", "{}={}", "'{}': '{}'"])
        steps = ([("step", f"{n}/9"), ("loss", "1.5"), (name, value), *speed] for n in range(1, 10))
        braces = "{%s}\n" if "'" in line else "%s\n"
        (folder / "l").write_text("".join(braces % ", ".join(line.format(*field) for field in step) for step in steps))
        read.append(logs.read_file(folder / "l"))
    return unpaired.compare(("a", "b"), *read).verdict


@pytest.mark.parametrize(
    ("judge", "kind"),
    [*((of_tables, kind) for kind in SPELLINGS), *((of_logs, kind) for kind in ("step", "tokens", "memory"))],
)
def test_the_verdict_is_that_of_the_figures(judge, kind, tmp_path):
    luck = random.Random(kind)
    for _ in range(60):
        # The changes of 10.5% are worse by over the threshold as a time, but by less as a rate.
        cost, ratio = luck.uniform(0.2, 5), luck.choice([1.105, 1 / 1.105, 1.095, 1 / 1.095, 1, 3, 0.5])
        verdict = "unchanged" if abs(math.log(ratio)) < math.log(1.1) else "regression" if ratio > 1 else "improvement"
        spellings = luck.choices(SPELLINGS[kind], k=2)
        sides = [(name, write(each)) for (name, write), each in zip(spellings, (cost, cost * ratio), strict=True)]

        assert judge(tmp_path, luck, sides) == verdict, sides
        assert judge(tmp_path, luck, sides[::-1]) == SWAPPED[verdict], sides
