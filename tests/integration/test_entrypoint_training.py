"""Real releases of transformers and fms-hf-tuning under the probe."""

import json
import math
import os
import socket
from statistics import median

import pytest

from fms_perf import logs
from fms_perf.backends import environments
from fms_perf.cli.app import execute
from fms_perf.spec.variant import Variant
from tests.entry import Node

PACKAGES = {
    "4.30": ("transformers==4.30.2", "setuptools==67.8.0"),
    "4.41": ("fms-hf-tuning==0.2.0",),
    "4.55": ("fms-hf-tuning==3.1.0",),
    "5.17": ("transformers==5.17.0", "peft==0.22.0"),
}
# As a sitecustomize, this notes what reaches the model: a row's number is its every token.
WITNESS = """
import os
if "RANK" in os.environ:
    import json, torch

    def witness(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            seen = {"rows": inputs[0][:, 0].tolist(), "weights": module.weight.sum().item()}
            print(json.dumps(seen), file=open("seen" + os.environ["RANK"], "a"))

    torch.nn.modules.module.register_module_forward_pre_hook(witness)
"""
SLOW_LOADER = """
import os, time, torch, transformers

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.25 * (os.environ["RANK"] == "1"))
        return {"input_ids": torch.arange(8), "labels": torch.arange(8)}

(args,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()
model = transformers.AutoModelForCausalLM.from_pretrained(os.environ["FMS_PERF_MODEL"])
transformers.Trainer(model=model, args=args, train_dataset=Rows()).train()
"""


def start(release, folder, workload, env=(), **settings):
    environment = environments.for_variant(Variant(name=release, packages=PACKAGES[release]))
    path = os.pathsep.join([str(environment.overlay), str(folder)])
    env = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": None, "HF_HUB_OFFLINE": 1} | dict(env)
    return Node(folder, workload, python=environment.python, env=env, **settings)


@pytest.mark.parametrize("release", ["4.30", "4.41", "5.17"])
def test_two_processes_train_as_one_on_the_batches_that_are_predicted(tmp_path, capsys, release):
    data = tmp_path / "rows.jsonl"
    data.write_text("".join(json.dumps({"input_ids": [row] * (4 + row % 3)}) + "\n" for row in range(50)))
    (tmp_path / "sitecustomize.py").write_text(WITNESS)
    args = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 3}
    workload = {
        "trainer": "builtin",
        "gpus": 2,
        "dataset": {"source": str(data), "replication": 1.5},
        "args": args | {"learning_rate": 0.01, "logging_steps": 1},
        "skipTrainIterationRange": ["7-11", "2-4", "3-3"],
    }
    node = start(release, tmp_path, workload, steps=13, seed=7)
    measured = node.ok()
    flags = "--iterations 1-13 --batch-size 8 --skip-train-iteration-range 2-4 7-11 --dataset-replication 1.5 --seed 7"
    execute(["dataset", "samples", *flags.split(), "--dataset", str(data), "-o", "json"])
    predicted = [sorted(entry["rows"]) for entry in json.loads(capsys.readouterr().out)]

    seen = [[json.loads(line) for line in (tmp_path / f"seen{rank}").read_text().splitlines()] for rank in range(2)]
    steps = [[row for rank in seen for batch in rank[at : at + 2] for row in batch["rows"]] for at in range(0, 26, 2)]
    assert list(map(sorted, steps)) == predicted
    weights = [[batch["weights"] for batch in rank] for rank in seen]
    assert weights[0] == weights[1]
    assert len(set(weights[0])) == 13
    assert [record["step"] for record in node.records("step") if not record["rank"]] == list(range(1, 14))
    assert "Skipped iterations 2 to 4 " in node.text
    assert "Skipped iterations 7 to 11 " in node.text
    tokens = [sum(counts) for counts in zip(*(rank.tokens for rank in measured.ranks), strict=True)]
    assert tokens == [sum(4 + row % 3 for row in rows) for rows in predicted]
    assert sum(measured.ranks[0].padded_tokens) > sum(measured.ranks[0].tokens)
    assert (measured.planned_steps, measured.packages["transformers"][:4], measured.notes) == (27, release, [])


def test_both_generations_of_fms_hf_tuning_do_the_same_work_and_save_nothing(tmp_path):
    args = {"save_strategy": "steps", "save_steps": 5, "output_dir": "kept", "embedding_size_multiple_of": 1}
    workload = {"trainer": "fms", "args": args}
    nodes = [start(release, tmp_path / release, workload) for release in ("4.41", "4.55")]
    old, new = (node.ok() for node in nodes)
    assert [measured.packages["fms-hf-tuning"] for measured in (old, new)] == ["0.2.0", "3.1.0"]
    assert (old.planned_steps, old.steps, old.ranks[0].tokens) == (new.planned_steps, 5, new.ranks[0].tokens)
    assert old.planned_steps == 52_002 // 4
    assert old.ranks[0].loss == pytest.approx(new.ranks[0].loss, rel=1e-3)
    assert old.ranks[0].loss[0] == pytest.approx(math.log(320), rel=0.05)
    assert [(note.kind, "embedding_size_multiple_of" in note.message) for note in old.notes] == [
        ("ignored-setting", True)
    ]
    assert new.notes == []
    assert not list(tmp_path.glob("*/kept")) and not list(tmp_path.glob("*/.fms-perf-*"))
    for measured in old, new:
        assert measured.arguments["lr_scheduler_type"] == "cosine"
        assert not any(text in json.dumps(measured.arguments) for text in ("trial-", "output-"))


def test_a_full_run_agrees_with_the_trainers_summary_and_with_a_short_one(tmp_path):
    workload = {"trainer": "builtin", "dataset": {"rows": 50}}
    nodes = [start("4.41", tmp_path / str(steps), workload, steps=steps) for steps in (None, 3)]
    full, short = (node.ok() for node in nodes)
    assert full.steps == full.planned_steps == short.planned_steps == 12
    assert sum(full.ranks[0].loss) / 12 == pytest.approx(full.metrics["train_loss"], rel=1e-4)
    assert sum(full.ranks[0].seconds) <= full.metrics["train_runtime"] + 0.001
    assert full.ranks[0].loss[:3] == short.ranks[0].loss


def test_two_nodes_under_torchrun_show_which_rank_the_other_waits_for(tmp_path):
    (tmp_path / "train.py").write_text(SLOW_LOADER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free.getsockname()[1]}
    command = ["python", "-m", "torch.distributed.run", str(tmp_path / "train.py"), "--output_dir", "out"]
    workload = {"command": command, "nodes": 2, "args": {"per_device_train_batch_size": 1, "use_cpu": True}}
    nodes = [start("4.55", tmp_path / str(n), workload, job | {"PET_NODE_RANK": n}, steps=9) for n in range(2)]
    assert [node.process.wait(300) for node in nodes] == [0, 0], nodes[0].text[-3000:]
    measured = logs.read([node.log for node in nodes])
    assert (measured.outcome, measured.notes) == ("ok", [])
    waiting, slow = measured.ranks
    assert median(slow.compute_seconds) > median(waiting.compute_seconds) + 0.1


def test_a_fetched_config_trains_offline_as_seq2seq_with_lora_on_random_tokens(tmp_path):
    workload = {
        "trainer": "builtin",
        "model": "google-t5/t5-small",
        "randomWeights": True,
        "modelConfig": {"num_layers": 1, "num_decoder_layers": 1, "d_model": 32, "d_ff": 32},
        "dataset": {"source": "random-tokens", "length": 24, "targetLength": 4},
        "args": {"peft_method": "lora", "per_device_train_batch_size": 2, "max_steps": 10**6},
    }
    cache = {"FMS_PERF_CACHE": tmp_path / "cache"}
    fetch = start("5.17", tmp_path / "fetch", workload, cache | {"HF_HUB_OFFLINE": None}, fetch=True)
    assert fetch.process.wait(300) == 0, fetch.text
    assert not list(tmp_path.glob("cache/**/*.safetensors"))
    measured = start("5.17", tmp_path, workload, cache | {"HF_HOME": tmp_path / "empty"}).ok()
    assert (measured.ranks[0].tokens, measured.planned_steps) == ([2 * 4 * 24] * 5, 10**6)


def test_trainer_arguments_that_walk_the_dataset_work(tmp_path):
    args = {"group_by_length": True, "eval_strategy": "steps", "eval_steps": 2, "dataloader_num_workers": 1}
    node = start("4.41", tmp_path, {"trainer": "builtin", "dataset": {"rows": 60}, "args": args}, whole_run=True)
    assert (node.ok().steps, node.text.count("'eval_loss'") > 0) == (5, True)


@pytest.mark.parametrize(
    ("workload", "evidence"),
    [({"args": {"learning_rat": 0.1}}, "`learning_rate`?"), ({"modelConfig": {"hiden_size": 8}}, "`hiden_size`")],
)
def test_a_setting_that_does_not_exist_is_invalid(tmp_path, workload, evidence):
    node = start("4.30", tmp_path, {"trainer": "builtin", **workload})
    measured = node.wait()
    assert (measured.outcome, evidence in measured.evidence, "Traceback" in node.text) == (
        "invalid-config",
        True,
        False,
    )
