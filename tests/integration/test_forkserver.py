"""From Python 3.14 on, a loader's workers are by default the children of a fork server, and not of the trainer."""

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant
from tests.entry import Node, script
from tests.integration.test_profiler import first_cause
from tests.made_trials import MIB

JOB = """
import os, time, torch

FAULTY, kept = bool(os.environ.get("FAULTY")), []

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        kept.append(b"x" * 4 * 2**20 * FAULTY)
        time.sleep(0.1 * FAULTY)
        return torch.ones(3)

if __name__ == "__main__":
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="forkserver"):
        model(batch).sum().backward()
        optimizer.step()
"""


def test_the_workers_of_a_fork_server_are_measured_and_blamed(tmp_path):
    python = environments.for_variant(Variant(name="loop", packages=("transformers==4.38.2",))).python
    workload, settings = {"command": script(tmp_path, JOB)}, {"steps": 25, "profile": ["steps"]}
    faults = {"sound": None, "faulty": 1}
    nodes = [
        Node(tmp_path / name, workload, python=python, env={"FAULTY": faults[name]}, **settings) for name in faults
    ]
    sides = [node.ok() for node in nodes]

    assert "time.sleep" in first_cause("step_time", *sides).source
    in_use = {step["step"]: step["in_use"] for step in nodes[1].records("step") if step.get("in_use")}
    first, last = min(in_use), max(in_use)
    assert in_use[last] - in_use[first] > 3 * MIB * (last - first) > 0
