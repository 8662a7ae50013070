import os
import signal
from collections import Counter

import pytest
from hypothesis import settings

from fms_perf import redaction

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may reach the user's own cluster, Prometheus or results by accident.
os.environ["KUBECONFIG"] = os.environ.get("FMS_PERF_TEST_KUBECONFIG", os.devnull)
for name in ("FMS_PERF_PROMETHEUS_URL", "FMS_PERF_RESULTS", "DATASET_REPLICATION", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--shard", metavar="K/N", help="run the Kth of N parts, each of whole files")


def pytest_collection_modifyitems(config, items):
    """Deals out the files, the one with most tests first, each to the part that has fewest so far."""
    if not (shard := config.getoption("--shard")):
        return
    own, count = map(int, shard.split("/"))
    loads, part_of = [0] * count, {}
    for path, tests in Counter(item.path for item in items).most_common():
        part_of[path] = loads.index(min(loads))
        loads[part_of[path]] += tests
    items[:] = [item for item in items if part_of[item.path] == own - 1]


@pytest.fixture(autouse=True, scope="session")
def trials_may_write_to_test_folders(tmp_path_factory):
    """Many tests read what a trial's program left there. Those of confinement itself unset this."""
    os.environ["FMS_PERF_ALLOW"] = str(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests():
    with redaction.separately():
        yield
