"""A pod's command: `fmsperf_unpack.py FOLDER ARGUMENT...` unpacks the entrypoint there and becomes it.

The sources travel zipped, since `kubectl apply` takes no ConfigMap of more than 256 KiB.
"""

import os
import sys
import zipfile
from pathlib import Path

if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    with zipfile.ZipFile(Path(__file__).with_name("entrypoint.zip")) as sources:
        sources.extractall(folder)
    os.execv(sys.executable, [sys.executable, str(Path(folder, "fmsperf_main.py")), *arguments])
