"""A pod's command: `fmsperf_unpack.py FOLDER ARGUMENT...` unpacks the entrypoint there and becomes it, once.

The sources travel zipped, since `kubectl apply` takes no ConfigMap of more than 256 KiB.
"""

import os
import signal
import sys
import time
import zipfile
from pathlib import Path

LINGER = 60
"""Seconds for fms-perf to read how the first start ended. The kubelet drops that once the pod is over."""

if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    main = Path(folder, "fmsperf_main.py")
    if main.exists():  # A training runtime that is not ours has restarted a failed trial.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        time.sleep(LINGER)
        sys.exit()
    with zipfile.ZipFile(Path(__file__).with_name("entrypoint.zip")) as sources:
        sources.extractall(folder)
    os.execv(sys.executable, [sys.executable, str(main), *arguments])
