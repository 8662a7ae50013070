"""Times `fms-perf bisect transformers==4.36.0 transformers==4.38.2`, with real training on this machine.

    python benchmarks/bisect_releases.py

It should name 4.38.0 within 6 comparisons and 5 minutes. Environments that are not cached yet are installed on the
way, and that counts.
"""

import json
import subprocess
import sys
import tempfile
import time

with tempfile.TemporaryDirectory() as results:
    command = ["bisect", "transformers==4.36.0", "transformers==4.38.2", "--results", results, "-o", "json"]
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "fms_perf", *command], stdout=subprocess.PIPE, text=True)
    seconds = time.monotonic() - began

result = json.loads(done.stdout)
for step in result["steps"]:
    print(f"{step['purpose']:13} {step['candidate']:21} {step['runs']:2} runs  {step['answer']}")
print(result["summary"])
if profile := result["comparisons"][-1]["profile"]:
    print("Top of the profile: {name} in {file}".format(**profile["functions"][0]))
print(f"{result['comparisons_run']} comparisons, {seconds:.0f} s in all, {result['device_seconds']:.0f} s in trials")
sys.exit(result["first_bad"] != "transformers==4.38.0" or result["comparisons_run"] > 6 or seconds > 300)
