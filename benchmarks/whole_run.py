"""Default comparisons of a program with itself, and their projections against full runs without fms-perf.

    python -m benchmarks.whole_run PYTHON trainer callback merge          # faults of `planted_run.py`, in that loop
    python -m benchmarks.whole_run PYTHON 'trl sft ...' none --truth      # any command, from the present folder

PYTHON has the program's packages. The candidate gets each fault's name in the variables PLANT and FAULT.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOPS = "trainer", "plain", "prefetching", "lightning"
PLANTED = Path(__file__).with_name("planted_run.py").absolute()


def compare(python, command, plants, flags):
    variants = [
        {"name": name, "python": python, "env": {"PLANT": plant, "FAULT": plant}}
        for name, plant in zip(("baseline", "candidate"), plants, strict=True)
    ]
    spec = {"variants": variants, "workload": {"command": command}}
    with tempfile.TemporaryDirectory() as results:
        run = [sys.executable, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", results, *flags]
        done = subprocess.run(run, input=json.dumps({"spec": spec}), capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode in (0, 1, 3, 4) else sys.exit(done.stdout + done.stderr)


def describe(result):
    [comparison] = result["comparisons"]
    metrics = {name: m for name, m in comparison["metrics"].items() if m["verdict"] != "unchanged"}
    parts = [
        f"{result['verdict']} in {comparison['pairs']} pairs and {result['device_seconds']:.0f} s",
        ", ".join(f"{name} {m['change']:+.1%} {m['verdict']}" for name, m in metrics.items()),
        "projected " + " and ".join(f"{seconds:.1f} s" for seconds in comparison["projected_run_time"] or ()),
        f"most added by {(comparison['full_run'] or {}).get('grew')}",
        *(cause["summary"] for cause in comparison["causes"][:1]),
        *(finding["message"] for finding in comparison["findings"]),
        *(result["error"], comparison["reason"], *comparison["not_covered"]),
    ]
    return "; ".join(filter(None, parts))


def full_run(python, command, plant):
    """It writes where the program does."""
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as output:
        env = os.environ | {"PATH": path, "PLANT": plant, "FAULT": plant, "FMS_PERF_OUTPUT_DIR": output}
        start = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    failure = ", and fails" * bool(status)
    return f"{time.perf_counter() - start:.1f} s and {usage.ru_maxrss / 1024:.0f} MiB{failure}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("program", help=f"a command, or one of {', '.join(LOOPS)}")
    parser.add_argument("faults", nargs="+")
    parser.add_argument("--baseline", default="none", help="what is planted in the baseline")
    parser.add_argument("--truth", action="store_true", help="also time a full run of the candidate")
    options, flags = parser.parse_known_args()  # the rest go to fms-perf
    words = shlex.split(options.program)
    command = ["python", str(PLANTED), *words] if words[0] in LOOPS else words
    for fault in options.faults:
        print(f"{fault}:", describe(compare(options.python, command, (options.baseline, fault), flags)), flush=True)
        if options.truth:
            print("  a full run takes", full_run(options.python, command, fault), flush=True)


if __name__ == "__main__":
    main()
