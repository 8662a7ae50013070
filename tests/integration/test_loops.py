"""The probe in PyTorch loops that use no Trainer."""

from pathlib import Path

import pytest

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant
from tests.entry import STANDIN, Node, script

START = """
import os, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 1))
def rows(length):
    return torch.utils.data.DataLoader([{"input_ids": torch.ones(length, dtype=int)}] * 400, 2)
def loss_of(batch):
    return model(batch["input_ids"]).mean() * 0 + 3
"""
# One process for all of these, since importing torch is most of a test's time.
AWKWARD_LOOP = """
trial = torch.optim.SGD(model.parameters(), 0.1)
for batch, _ in zip(rows(1), range(3)):
    loss_of(batch).backward()
    trial.step()
time.sleep(1)

first, second = (torch.optim.AdamW(part.parameters()) for part in model)
schedule = torch.optim.lr_scheduler.OneCycleLR(first, 0.1, total_steps=100)
scaler = torch.amp.GradScaler("cpu")
for number, batch in enumerate(rows(5), 1):
    print("batch", number)
    scaler.scale(loss_of(batch)).backward()
    if number % 2 == 0:
        if number == 8:
            model[0].weight.grad.fill_(float("inf"))
        scaler.step(first), scaler.step(second), scaler.update()
        model.zero_grad()
        for held_out, _ in zip(rows(70), range(2)):
            pass
"""
IN_BACKWARD = """
torch.distributed.init_process_group("gloo")
for weight in model.parameters():
    weight.optimizer = torch.optim.SGD([weight], 0.1)
    weight.register_post_accumulate_grad_hook(lambda weight: weight.optimizer.step())
for number, batch in enumerate(rows(5), 1):
    torch.distributed.barrier()
    print(f"rank {os.environ['RANK']} batch {number}")
    torch.utils.checkpoint.checkpoint(model[1], model[0](batch["input_ids"]), use_reentrant=True).mean().backward()
"""
COMPILED = """
optimizer = torch.optim.SGD(model.parameters(), 0.1)
graphs = []

@torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
def step(batch):
    loss_of(batch).backward()
    optimizer.step()

for batch, number in zip(rows(5), range(6)):
    step(batch)
    print("graphs", len(graphs))
"""


@pytest.fixture(scope="module")
def python():
    return environments.for_variant(Variant(name="loop", packages=("transformers==4.38.2",))).python


def test_steps_are_found_among_a_prelude_accumulation_two_optimizers_a_skip_and_evaluation(tmp_path, python):
    node = Node(
        tmp_path, {"command": script(tmp_path, START + AWKWARD_LOOP)}, python=python, steps=6, profile=["steps"]
    )
    measured = node.ok()
    (rank,) = measured.ranks
    assert (measured.steps, measured.planned_steps, measured.notes) == (6, 100, [])
    # The second update of the new optimizer is the trial's first.
    assert "batch 14\n" in node.text
    assert "batch 15\n" not in node.text
    assert (rank.tokens, rank.loss) == ([10] + [20] * 5, [3] + [6] * 5)
    assert measured.phases["setup"] + measured.phases["model"] > 1
    assert rank.peak_host_memory > 2**26
    assert measured.arguments["optim"] == "AdamW"
    assert measured.profile["steps"]["sites"]
    for step in node.records("step")[-5:]:
        assert all(section > 0 for section in step["sections"][:4])


def test_ranks_whose_optimizers_step_in_the_backward_pass_stop_together(tmp_path, python):
    text = START + "import torch.utils.checkpoint" + IN_BACKWARD
    node = Node(tmp_path, {"command": script(tmp_path, text), "gpus": 2}, python=python)
    measured = node.ok()
    assert ([len(rank.seconds) for rank in measured.ranks], measured.planned_steps) == ([5, 5], None)
    assert (node.text.count("batch 5"), node.text.count("batch 6")) == (2, 0)


def test_a_compiled_loop_is_not_compiled_again_and_may_end_before_the_trial(tmp_path, python):
    node = Node(tmp_path, {"command": script(tmp_path, START + COMPILED)}, python=python, steps=25)
    measured = node.ok()
    assert (measured.steps, measured.notes) == (6, [])
    assert measured.metrics["train_runtime"] >= sum(measured.ranks[0].seconds)
    assert len({line for line in node.text.splitlines() if line.startswith("graphs")}) == 1
    assert "fmsperf" not in node.text


def test_a_trainer_takes_over_from_steps_made_before_it(tmp_path, python):
    text = f"""
optimizer = torch.optim.SGD(model.parameters(), 0.1)
optimizer.step()
sys.path.insert(0, {str(Path(STANDIN[1]).parent)!r})
import train
train.spend = lambda seconds: optimizer.step()
train.main()
"""
    measured = Node(tmp_path, {"command": script(tmp_path, START + text)}, python=python).ok()
    assert (measured.planned_steps, measured.ranks[0].tokens) == (1000, [100] * 5)


SLOW_WORKER = """
class Rows(torch.utils.data.{kind}):
    def __len__(self):
        return 400
    def __getitem__(self, _):
        time.sleep(0.02 * (torch.utils.data.get_worker_info().id == 1))
        return {{"input_ids": torch.ones(3, dtype=int)}}
    def __iter__(self):
        return map(self.__getitem__, range(100))

optimizer = torch.optim.SGD(model.parameters(), 0.1)
for number, batch in enumerate(torch.utils.data.DataLoader(Rows(), num_workers=4), 1):
    loss_of(batch).backward()
    if number % 2 == 0:
        optimizer.step()
"""


@pytest.mark.parametrize("kind", ["Dataset", "IterableDataset"])
def test_the_slowest_loader_worker_gives_the_pace(tmp_path, python, kind):
    command = script(tmp_path, START + SLOW_WORKER.format(kind=kind))
    measured = Node(tmp_path, {"command": command}, python=python, steps=4, whole_run=True).ok()
    [rank] = measured.ranks
    # 0.02 s for four batches, of which a step takes two
    assert measured.coverage.steps == 200
    assert 200 * sum(rank.seconds[1:]) / 3 + rank.parts["data_loading"].seconds > 1.6


WHOLE_RUN = """
import queue, threading
ready, optimizer, scaler = queue.Queue(40), torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu")
model[1].register_forward_hook(lambda *_: print("computed") or time.sleep(0.002))

def fill():
    for number in range(600):
        time.sleep(0.006)
        ready.put(torch.ones(2, 90 if number % 200 == 150 else 5 + number % 7, dtype=int))

threading.Thread(target=fill, daemon=True).start()
time.sleep(0.5)
for step in range(1, 601):
    ids = ready.get()
    loss = ((model(ids).squeeze(-1) - ids) ** 2).mean()
    loss /= 2
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer), scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    time.sleep(0.5 * (step % 250 == 0))
    if step == 400:
        with torch.no_grad():
            print("predicted", torch.cat([model(torch.ones(3, 4, dtype=int)) for _ in range(500)]).shape)
        time.sleep(0.3)
        torch.save(model[0].state_dict(), "weights.pt")
    if step == int(os.environ.get("READ_GRADIENTS_AT", 0)):
        raise AttributeError("no gradient")
time.sleep(0.4)
"""


def test_a_loop_runs_on_to_its_end_and_only_its_arithmetic_is_skipped(tmp_path, python):
    command = ["sh", "-c", " ".join(script(tmp_path, START + WHOLE_RUN)) + "; echo uploading"]
    node = Node(tmp_path, {"command": command}, python=python, steps=25, whole_run=True)
    measured = node.ok()
    seconds = {name: part.seconds for name, part in measured.ranks[0].parts.items()}
    assert (measured.coverage.steps, measured.coverage.end, measured.not_covered) == (600, "ended", [])
    assert node.text.count("computed") < 100 and "[1500, 4, 1]" in node.text and "uploading" not in node.text
    assert measured.ranks[0].parts["worst_batch"].shape == 180
    least = {"evaluation": 0.9, "checkpoints": 0.25, "final_save": 0.35}
    assert all(seconds[name] > least[name] for name in least), seconds
    assert seconds["other_work"] + seconds["data_loading"] > 0.9


@pytest.mark.parametrize(("real_steps", "ending"), [([], ("ok", "skipped")), ([60], ("error", "failed"))])
def test_only_an_error_in_a_real_step_fails_the_trial(tmp_path, python, real_steps, ending):
    workload = {"command": script(tmp_path, START + WHOLE_RUN), "env": {"READ_GRADIENTS_AT": "60"}}
    measured = Node(tmp_path, workload, python=python, steps=25, whole_run=True, real_steps=real_steps).wait()
    assert (measured.outcome, measured.coverage.end) == ending
    assert (measured.steps, measured.coverage.steps, measured.coverage.error) == (25, 60, "AttributeError: no gradient")


TRACKED = """
import queue, threading
records, optimizer = queue.Queue(), torch.optim.SGD(model.parameters(), 0.1)
model[1].register_forward_hook(lambda *_: time.sleep(0.02))
tracker = threading.Thread(target=lambda: [time.sleep(0.015) for _ in iter(records.get, None)])
tracker.start()
for batch in rows(5):
    loss_of(batch).backward()
    optimizer.step()
    records.put("a step")
records.put(None)
tracker.join()
"""


def test_a_thread_that_falls_behind_only_because_steps_are_skipped_costs_nothing(tmp_path, python):
    node = Node(tmp_path, {"command": script(tmp_path, START + TRACKED)}, python=python, steps=10, whole_run=True)
    assert node.ok().ranks[0].parts["final_save"].seconds < 1  # The tracker is 2 s behind.
