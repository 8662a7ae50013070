"""A short trial under real releases of the Trainer, which runs on to the program's end."""

import json

import pytest

from fms_perf.protocol import PARTS
from tests.entry import script
from tests.integration.test_entrypoint_training import start
from tests.made_trials import MIB

JOB = """
import os, time, torch, transformers

class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if torch.utils.data.get_worker_info() and not hasattr(self, "held"):
            self.held = b"x" * 100 * 2**20
        return {"input_ids": [5] * (300 if index == 8888 else 8 + index % 7)}

def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": ids}

class Slow(transformers.Trainer):
    def compute_loss(self, model, inputs, *args, **kwargs):
        b"x" * 2000 * inputs["input_ids"].shape[1] ** 2
        time.sleep(0 if model.training else 0.02)
        return super().compute_loss(model, inputs, *args, **kwargs)

    def save_model(self, folder=None, *args, **kwargs):
        print("saving to", folder)
        time.sleep(0.1)
        super().save_model(folder, *args, **kwargs)

known = transformers.TrainingArguments.__dataclass_fields__
arguments = transformers.TrainingArguments(
    "job", per_device_train_batch_size=2, per_device_eval_batch_size=2, num_train_epochs=2, report_to="none",
    save_steps=2500, save_total_limit=1, eval_steps=5000, dataloader_num_workers=1,
    **{"eval_strategy" if "eval_strategy" in known else "evaluation_strategy": "steps"},
    **{"use_cpu" if "use_cpu" in known else "no_cuda": True},
)
model = transformers.AutoModelForCausalLM.from_pretrained(os.environ["FMS_PERF_MODEL"])
trainer = Slow(model=model, args=arguments, train_dataset=Rows(20_000), eval_dataset=Rows(600), data_collator=collate)
class Reports(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        time.sleep(0.01 * (state.global_step % 200 == 0))
    def on_evaluate(self, *_, **__):
        kept.append(b"x" * 30 * 2**20)

kept = []
trainer.add_callback(Reports())
trainer.train()
trainer.save_model()
"""


@pytest.mark.parametrize(("release", "ranks"), [("4.30", 1), ("5.17", 2)])
def test_a_long_run_is_crossed_and_every_part_of_it_is_priced(tmp_path, release, ranks):
    workload = {"command": script(tmp_path, JOB), "gpus": ranks}
    node = start(release, tmp_path, workload, steps=6, whole_run=True, repeat=[5, 6])
    measured = node.ok()
    rank, steps, batches = measured.ranks[0], 20_000 // ranks, 300 // ranks
    counts = {name: part.count for name, part in rank.parts.items()}
    assert (measured.steps, set(rank.repeated), set(counts), measured.not_covered) == (6, {5, 6}, set(PARTS), [])
    assert (measured.coverage.steps, measured.coverage.end, measured.metrics) == (steps, "ended", {})
    assert (counts["checkpoints"], counts["evaluation"], counts["final_save"]) == (8 // ranks, 4 // ranks, 1)
    assert rank.parts["checkpoints"].seconds > 0.09 * counts["checkpoints"]
    assert rank.parts["evaluation"].seconds > 0.018 * batches * counts["evaluation"]
    assert rank.parts["final_save"].seconds > 0.09
    assert rank.parts["worst_batch"].shape == 600
    assert max(part.peak_host_memory or 0 for part in rank.parts.values()) > rank.peak_host_memory + 100 * MIB
    assert 100 * MIB < rank.children_memory < 300 * MIB


def test_fms_hf_tuning_runs_on_for_the_whole_dataset_from_a_sample(tmp_path):
    turns = [{"role": "user", "content": "say"}, {"role": "assistant", "content": "word"}]
    rows = [{"messages": turns}] * 40_000 + [{"prompt": "say", "completion": "word " * 200}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    args = {"save_strategy": "epoch", "num_train_epochs": 3}
    workload = {"trainer": "fms", "dataset": {"source": str(tmp_path / "rows.jsonl")}, "args": args}
    measured = start("4.41", tmp_path, workload, steps=4, whole_run=True).ok()
    [rank] = measured.ranks
    assert (measured.planned_steps, rank.parts["checkpoints"].count, rank.parts["evaluation"].count) == (30_000, 3, 0)
    assert max(rank.padded_tokens) < 100 and rank.parts["worst_batch"].shape > 800
    assert rank.parts["data_preparation"].seconds > measured.phases["preparation"] > 0
