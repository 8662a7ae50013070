"""Real torch and transformers under confinement: they start afresh, meet only each other, and reach their end."""

import socket
import subprocess

import pytest

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant
from tests import harmful
from tests.entry import Node, script
from tests.lab import servers

TRAINER = """
import torch, transformers
config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16, n_positions=8)
model = transformers.GPT2LMHeadModel(config)
args = transformers.TrainingArguments(
    "out", max_steps=4, save_steps=1, save_total_limit=1, push_to_hub=True, hub_model_id="team/model", report_to=[]
)
rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 64
trainer = transformers.Trainer(model=model, args=args, train_dataset=rows)
trainer.train(resume_from_checkpoint="out/checkpoint-2")
trainer.push_to_hub()
model.push_to_hub("team/other")
print("reached its end")
"""
LOOP = """
import os, torch
os.environ["MASTER_ADDR"] = "real-job.invalid"
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
assert os.path.exists("weights.pt") and torch.load("weights.pt")
first = torch.load("state.pt")["EPOCHS_RUN"] if os.path.exists("state.pt") else 0
for epoch in range(first, 4):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save({"EPOCHS_RUN": epoch + 1}, "state.pt")
assert os.path.exists("state.pt")
"""


@pytest.fixture(scope="module")
def environment():
    return environments.for_variant(Variant(name="confined", packages=("transformers==4.38.2",)))


def run(environment, folder, workload, **env):
    env |= {"FMS_PERF_ALLOW": None, "PYTHONPATH": environment.overlay}
    return Node(folder, workload, python=environment.python, env=env, steps=None)


def test_a_trainer_that_resumes_rotates_and_pushes_reaches_its_end(tmp_path, environment):
    (tmp_path / "out/checkpoint-2").mkdir(parents=True)
    (tmp_path / "out/checkpoint-2/trainer_state.json").write_text("the real job's")
    before = harmful.contents(tmp_path / "out")
    with servers.serve(lambda _: (404, {})) as hub:
        workload = {"command": script(tmp_path, TRAINER)}
        node = run(environment, tmp_path, workload, HF_ENDPOINT=hub.url, HF_TOKEN="made-up", HF_HOME=tmp_path / "hub")
        assert node.ok().steps == 4 and "reached its end" in node.text
    assert harmful.contents(tmp_path / "out") == before and {request.method for request in hub.asked} <= {"GET", "HEAD"}


def test_a_loop_starts_afresh_and_its_ranks_meet_each_other_whatever_address_it_names(tmp_path, environment):
    save = "import torch; torch.save({'EPOCHS_RUN': 4}, 'state.pt'); torch.save({'a.weight': 1}, 'weights.pt')"
    subprocess.run([environment.python, "-c", save], cwd=tmp_path, check=True)
    before = (tmp_path / "state.pt").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as real:
        meeting = "--nnodes=1:2", "--rdzv-backend=etcd", f"--rdzv-endpoint=localhost:{real.getsockname()[1]}"
        command = ["python", "-m", "torch.distributed.run", *meeting, script(tmp_path, LOOP)[1]]
        measured = run(environment, tmp_path, {"command": command, "gpus": 2}).ok()
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()
    assert (measured.steps, len(measured.ranks), (tmp_path / "state.pt").read_bytes()) == (4, 2, before)
