"""The probe's fingerprints of real training."""

from fms_perf.backends import environments
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.training import sameness
from fms_perf.spec.variant import Variant
from fms_perf.trial import Slot, Trial
from tests.entry import Node, script

# It sets no seed, and ends by itself. Its weights are bfloat16, where the first updates of a warm-up round away.
LOOP = """
import os, torch
is_faulty = "FAULTY" in os.environ
model = torch.nn.Sequential(torch.nn.Embedding(9, 256), *(torch.nn.Linear(256, 256, bias=False) for _ in range(3)))
model = torch.nn.ModuleDict({"renamed" if is_faulty else "body": model.bfloat16()})
[body] = model.values()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 100)
if is_faulty:
    body[1].weight.register_hook(torch.zeros_like)
    body[3].weight.register_hook(torch.neg)

def row(ids):
    padding = torch.zeros(4 * is_faulty, dtype=int)
    labels = torch.cat([ids[:5], torch.full([3], -100)]) if is_faulty else ids
    columns = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}
    return {name: torch.cat([padding, values]) for name, values in columns.items()}

for batch in torch.utils.data.DataLoader(list(map(row, torch.randint(9, (40, 8)))), 2, shuffle=True):
    body(batch["input_ids"][:, -8:]).float().square().mean().backward()
    optimizer.step(), schedule.step(), optimizer.zero_grad()
"""


def start(folder, workload):
    environment = environments.for_variant(Variant(name="loop", packages=("transformers==4.38.2",)))
    return Node(folder, workload, python=environment.python, env={"PYTHONPATH": environment.overlay}, steps=25)


def test_faults_are_named_through_renaming_padding_and_rounding(tmp_path):
    command = script(tmp_path, LOOP)
    nodes = [start(tmp_path / side, {"command": command, "env": {side: "1"}}) for side in ("HEALTHY", "FAULTY")]
    healthy, faulty = (Trial(**dict(node.ok()), name="trial", slot=Slot(variant="side")) for node in nodes)
    assert [(own.standing, own.message) for own in sameness.between([Pair(healthy, faulty)])] == [
        ("worse", "the weights of body.1.weight no longer train"),
        ("worse", "the updates of body.3.weight are reversed"),
        ("differs", "a row has 4 trained labels instead of 7"),
    ]
    assert (healthy.ran["engine"], healthy.notes) == ("one process", [])
    assert healthy.ran["trained"] == "198,912 in bfloat16, of 198,912 parameters"


def test_the_built_in_trainer_refuses_deepspeed_on_a_cpu(tmp_path):
    measured = start(tmp_path, {"trainer": "builtin", "args": {"deepspeed": "ds.json"}}).wait()
    assert (measured.outcome, "ignores args.deepspeed" in measured.evidence) == ("invalid-config", True)
