"""The time and memory of every command that needs no cluster, on a small and a large input.

    python -m benchmarks.commands [STORED TRIALS]

Times are the best of three, beside an interpreter that does nothing.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fms_perf import report, store
from fms_perf.spec.benchmark import Benchmark
from tests.commands import ROOT
from tests.made_trials import play, spec_of

# As much as a real trial records.
DETAILS = {"packages": {f"package-{n}": "1.2.3" for n in range(120)}, "arguments": {f"a_{n}": n for n in range(130)}}


def timed(*arguments):
    runs = []
    for _ in range(3):
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 1), arguments
        runs.append((time.perf_counter() - began, usage.ru_maxrss / 1024))
    return min(runs)


def fill(results, trials, cells):
    """Copies of one run with this many cells, up to the number of trials."""
    spec = spec_of("a", "b", **({"matrix": {"args.seed": list(range(cells))}} if cells > 1 else {}))
    one, made, _ = play(spec_of("a", "b"), lambda _: DETAILS, noise=0.001)
    made = [t.model_copy(update={"name": f"{t.name}-{n}", "slot": t.slot.model_copy(update={"cell": n})})
            for n in range(cells) for t in made]  # fmt: skip
    result = one.model_copy(
        update={"name": "benchmark", "finished": time.time(), "comparisons": one.comparisons * cells}
    )
    with store.open_run(results, Benchmark(spec=spec), "000000") as first:
        for trial in made:
            (first.trial_folder / f"{trial.name}.json").write_text(trial.model_dump_json())
        first.finish(result, report.render(result, "html", made))
    for copy in range(1, round(trials / len(made))):
        folder = first.path.with_name(f"{copy:06}")
        (folder / "trials").mkdir(parents=True)
        for path in first.path.rglob("*.*"):
            (folder / path.relative_to(first.path)).hardlink_to(path)


def main(trials):
    with tempfile.TemporaryDirectory() as scratch:
        log = ROOT / "tests/data/logs/tqdm-glued-ansi.log"
        matrix = "--set", f"matrix.args.seed={list(range(200))}"
        cases = {
            "--help": ["--help"],
            "render, 2 images": ["render", "a", "b"],
            "render, 400 jobs": ["render", "a", "b", *matrix],
            "compare-images --dry-run, 200 cells": ["compare-images", "a", "b", "--dry-run", *matrix],
            "parse, a short log": ["parse", log],
            "compare, two short logs": ["compare", log, log],
            "dataset stats, 52,002 rows x 100": ["dataset", "stats", "--dataset-replication", "100"],
            "dataset samples": ["dataset", "samples", "--iterations", "10-12", "--batch-size", "16"],
            "completion": ["completion", "bash"],
        }
        for count, cells in (6, 1), (trials, 1), (10 * trials, 1), (trials, trials // 6):
            results = Path(scratch, f"{count}-{cells}")
            # In a process of its own, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, "-m", "benchmarks.commands", results, str(count), str(cells)], check=True)
            shape = f"{count:,} trials" + " in one run" * (cells > 1)
            for command in ["history"], ["history", "--last", "0"], ["report"], ["report", "-o", "html"]:
                if cells == 1 or command[0] == "report":
                    cases[f"{' '.join(command)}, {shape}"] = [*command, "--results", results]
        bare, _ = timed("-c", "pass")
        print(f"{'python -c pass':48} {bare:5.2f} s")
        for name, arguments in cases.items():
            seconds, memory = timed("-m", "fms_perf", *arguments)
            print(f"{name:48} {seconds:5.2f} s {seconds / bare:5.0f}x {memory:5.0f} MiB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        fill(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
