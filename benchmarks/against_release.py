"""Device seconds to a verdict on this machine, side by side with another installation of fms-perf.

    python -m benchmarks.against_release OTHER/.venv/bin/python [--repeats 10] [--busy]

The built-in trainer runs with default settings, the search for a cause included. With `--busy`, one comparison more
than there are cores runs at any time, so that each is the others' load.
"""

import functools
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import side_by_side

DEFAULT_ENVIRONMENT = "transformers==4.40.2"
FORWARD_AND_BACKWARD = 0.87
"""The share of a step that the plant makes slower."""


def compare(python, slowdown):
    plants = {"baseline": "", "candidate": f"steps:{slowdown / FORWARD_AND_BACKWARD:.3f}" if slowdown else ""}
    variants = [{"name": name, "packages": [DEFAULT_ENVIRONMENT], "env": {"PLANT": plants[name]}} for name in plants]
    spec = {"variants": variants, "workload": {"env": {"PYTHONPATH": str(Path(__file__).with_name("plants"))}}}
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(subprocess.run, input=json.dumps({"spec": spec}), capture_output=True, text=True)
        return side_by_side.result_of(run([python, "-m", "fms_perf", "run", "-f", "-", "-o", "json"], cwd=folder))


def main():
    parser = side_by_side.parser(__doc__)
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count() + 1 if options.busy else 1) as pool:
        side_by_side.measure(compare, options, pool.map)


if __name__ == "__main__":
    main()
