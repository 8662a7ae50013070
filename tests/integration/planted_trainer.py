"""A real Trainer on a tiny Llama. PLANT names the part that is made slow, each in another way."""

import copy
import os
import tempfile
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

PLANT = os.environ.get("PLANT")
BALLAST = [{"row": list(range(20))} for _ in range(20_000)]


def make_batch(rows):
    if PLANT == "collator":
        copy.deepcopy(BALLAST)
    ids = torch.tensor([row["input_ids"] for row in rows])
    return {"input_ids": ids, "labels": ids}


class PlantedTrainer(Trainer):
    def training_step(self, *arguments):
        if PLANT == "step":
            time.sleep(0.4)
        return super().training_step(*arguments)


class PlantedAdam(torch.optim.AdamW):
    def step(self, closure=None):
        if PLANT == "optimizer":
            torch.rand(2_500_000).sort()
        return super().step(closure)


config = LlamaConfig(vocab_size=64, hidden_size=128, intermediate_size=512, num_hidden_layers=2, num_attention_heads=2)
model = LlamaForCausalLM(config)
PlantedTrainer(
    model,
    TrainingArguments(tempfile.mkdtemp(dir=os.environ["FMS_PERF_WORK"]), use_cpu=True, report_to=[]),
    data_collator=make_batch,
    train_dataset=[{"input_ids": list(range(64))}] * 400,
    optimizers=(PlantedAdam(model.parameters()), None),
).train()
