"""A plain Trainer script on a small Llama and rows of varied length, with a fault planted by $PLANT.

`steps:F` adds the share F to every step; `stall:F` adds F steps' time to every tenth; `worker:F` makes one of $WORKERS
data-loader workers sleep F steps' time for a batch, and `worker-computing:F` compute for as long; `memory:F` holds the
share F more GPU or host memory; `modes:F` adds the share F to the steps of every second run.

With $STEPS it makes so many, and prints what they took: the truth, as measured without fms-perf.
"""

import json
import os
import resource
import statistics
import sys
import time
from multiprocessing import Value

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed

OUTPUT, SEED = sys.argv[1], int(sys.argv[2])
KIND, _, AMOUNT = os.environ.get("PLANT", "").partition(":")
AMOUNT = float(AMOUNT or 0)
WORKERS = int(os.environ.get("WORKERS", 0))
STEPS, WARM_UP = int(os.environ.get("STEPS", -1)), 100
HIDDEN, LAYERS, LONGEST = (1024, 5, 1024) if torch.cuda.is_available() else (128, 2, 96)
usual_step = Value("d", 0.0)  # shared with the workers


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * 3250

    def __getitem__(self, index):
        luck = torch.Generator().manual_seed(index)
        length = int(torch.randint(LONGEST // 4, LONGEST, (), generator=luck))
        return {"input_ids": torch.randint(1, 1000, (length,), generator=luck)}


def collate(rows):
    if KIND == "worker" and torch.utils.data.get_worker_info().id == 1:
        time.sleep(AMOUNT * usual_step.value)
    elif KIND == "worker-computing" and torch.utils.data.get_worker_info().id == 1:
        end = time.thread_time() + AMOUNT * usual_step.value
        while time.thread_time() < end:
            pass
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


def peak_memory():
    return torch.cuda.max_memory_allocated() or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Plant(TrainerCallback):
    times = []

    def on_step_begin(self, *_, **__):
        self.began = time.perf_counter()

    def on_step_end(self, args, state, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times = [*self.times[-9:], time.perf_counter() - self.began]
        usual_step.value = statistics.median(self.times)
        if KIND == "steps" or (KIND == "modes" and SEED % 2):
            time.sleep(AMOUNT * self.times[-1])
        elif KIND == "stall" and state.global_step % 10 == 0:
            time.sleep(AMOUNT * usual_step.value)
        elif KIND == "memory" and state.global_step == 3:
            self.held = torch.ones(int(AMOUNT * peak_memory()), dtype=torch.uint8, device=args.device)
        if state.global_step == WARM_UP:
            self.warm = time.perf_counter()
        elif state.global_step == STEPS:
            step_time = (time.perf_counter() - self.warm) / (STEPS - WARM_UP)
            print("truth", json.dumps({"step_time": step_time, "memory": peak_memory()}))


torch.set_num_threads(1)
set_seed(SEED)
config = LlamaConfig(
    vocab_size=1000,
    hidden_size=HIDDEN,
    intermediate_size=2 * HIDDEN,
    num_hidden_layers=LAYERS,
    num_attention_heads=4,
    max_position_embeddings=LONGEST,
)
arguments = TrainingArguments(
    OUTPUT,
    num_train_epochs=1,
    max_steps=STEPS,
    per_device_train_batch_size=4,
    seed=SEED,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    dataloader_num_workers=WORKERS,
)
with arguments.device:
    model = LlamaForCausalLM(config)
Trainer(model, arguments, train_dataset=Rows(), data_collator=collate, callbacks=[Plant]).train()
