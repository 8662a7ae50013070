import os
import signal

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may reach the user's own cluster, Prometheus or results by accident.
os.environ["KUBECONFIG"] = os.environ.get("FMS_PERF_TEST_KUBECONFIG", os.devnull)
for name in ("FMS_PERF_PROMETHEUS_URL", "FMS_PERF_RESULTS", "DATASET_REPLICATION", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
