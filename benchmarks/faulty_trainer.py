"""A real Trainer on a tiny Llama. FAULT names what is wrong with it, and a comment marks each guilty line."""

import copy
import hashlib
import os
import tempfile
import time

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

FAULTS = os.environ.get("FAULT", "").split()
WORKERS = int(os.environ.get("WORKERS", "0"))
MB = 2**20
NESTED = [{"row": list(range(20))} for _ in range(5_000)]
kept = []


class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count, self.table = count, None

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if "slow-worker" in FAULTS:
            time.sleep(0.06)  # slow-worker
        if "hungry-worker" in FAULTS and self.table is None:
            self.table = np.ones(300 * MB, dtype=np.uint8)  # hungry-worker
        return {"input_ids": [(index + position) % 512 for position in range(64)]}


def make_batch(rows):
    if "collator" in FAULTS:
        copy.deepcopy(NESTED)  # collator
    ids = torch.tensor([row["input_ids"] for row in rows])
    return {"input_ids": ids, "labels": ids}


class FaultyTrainer(Trainer):
    def compute_loss(self, model, inputs, *args, **kwargs):
        if "more-forward-passes" in FAULTS:
            self.reference = [model(**inputs).loss.item() for _ in range(6)]  # more-forward-passes
        return super().compute_loss(model, inputs, *args, **kwargs)

    def training_step(self, *args):
        if "python-leak" in FAULTS:
            kept.append(os.urandom(MB // 64) * 64)  # python-leak
        if "slowing" in FAULTS:
            kept.append(None)
            time.sleep(0.002 * len(kept))  # slowing
        return super().training_step(*args)

    def _save(self, *args, **kwargs):
        if "checkpoint" in FAULTS:
            hashlib.pbkdf2_hmac("sha256", b"weights", b"salt", 3_000_000)  # checkpoint
        return super()._save(*args, **kwargs)

    def prediction_step(self, *args, **kwargs):
        if "evaluation" in FAULTS:
            time.sleep(0.5)  # evaluation
        return super().prediction_step(*args, **kwargs)


def on_logits(head, _, logits):
    if "entropy" in FAULTS:
        head.entropy = torch.special.entr(logits.detach().repeat(1, 64, 1).softmax(-1)).sum()  # entropy
    if "kept-copy" in FAULTS and not kept:
        kept.append(logits.detach().repeat(1, 512, 1))  # kept-copy
    if "tensor-leak" in FAULTS:
        kept.append(logits.detach().repeat(1, 2, 1))  # tensor-leak
    if "out-of-memory" in FAULTS:
        kept.append(logits.new_empty(2**46))  # out-of-memory


def tokenise(row):
    if "data-preparation" in FAULTS:
        time.sleep(0.004)  # data-preparation
    return {"input_ids": [(row["index"] + position) % 512 for position in range(64)]}


def training_rows():
    if not os.environ.get("MAPPED"):
        return Rows(2400)
    import datasets

    return datasets.Dataset.from_dict({"index": range(2400)}).map(tokenise, remove_columns="index")


if "start-up" in FAULTS:
    time.sleep(10)  # start-up
if "start-up-memory" in FAULTS:
    kept.append(torch.ones(300 * MB, dtype=torch.uint8))  # start-up-memory
shape = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=512, **shape))
model.lm_head.register_forward_hook(on_logits)
arguments = TrainingArguments(
    tempfile.mkdtemp(dir=os.environ["FMS_PERF_OUTPUT_DIR"]),
    per_device_train_batch_size=4,
    num_train_epochs=1,
    dataloader_num_workers=WORKERS,
    save_steps=50,
    evaluation_strategy="steps",
    eval_steps=50,
    logging_steps=100 if "setting" not in FAULTS else 200,
    debug="underflow_overflow" if "setting" in FAULTS else "",
    use_cpu=True,
    report_to=[],
)
FaultyTrainer(model, arguments, make_batch, train_dataset=training_rows(), eval_dataset=Rows(32)).train()
