"""Records one step of a small model with gradient checkpointing, as the profiler would: `record_trace.py FILE.gz`."""

import gzip
import json
import sys
from pathlib import Path

import torch
from torch.utils.checkpoint import checkpoint

sys.path.append(str(Path(__file__).parents[1] / "entrypoint"))
from fmsperf.profiler import kernels

GPU = torch.cuda if torch.cuda.is_available() else None
weights = torch.randn(3, 2048, 2048, device="cuda" if GPU else "cpu", requires_grad=True)


def layer(hidden):
    hidden = hidden @ weights[0] @ weights[1]  # two products
    hidden = hidden @ weights[2]  # one product
    return hidden.tanh()


def step(reentrant):
    checkpoint(layer, weights[0] / 2048, use_reentrant=reentrant).sum().backward()  # checkpoint


recorded = {}
for reentrant in True, False:
    step(reentrant)
    with torch.autograd.set_multithreading_enabled(False):
        tracer = kernels.Tracer(GPU)
        step(reentrant)
        events, marks = tracer.stop()
    lines = Path(__file__).read_text().splitlines()
    recorded["reentrant" if reentrant else "plain"] = {
        "events": [event for event in events if event.get("ph") == "X"],
        "marks": [
            [("model.py", lines[n - 1].strip(), n) for path, _, n in stack if path == __file__] for stack in marks
        ],
    }
Path(sys.argv[1]).write_bytes(gzip.compress(json.dumps(recorded).encode()))
