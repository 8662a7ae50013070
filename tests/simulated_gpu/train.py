"""Trains on the simulated GPU: `train.py trainer` or `train.py plain`. Each variable below gives one of its costs."""

import os
import sys
import time

import device
import torch

GPU_SECONDS, HOST_SECONDS = float(os.environ.get("GPU_SECONDS", 0.06)), float(os.environ.get("HOST_SECONDS", 0))
HOOK_SECONDS, FORWARD_SECONDS = float(os.environ.get("HOOK_SECONDS", 0)), float(os.environ.get("FORWARD_SECONDS", 0))
ROW_BYTES, LONGEST = 2**20, int(os.environ.get("LONGEST", 1000))
ROWS = [{"input_ids": torch.zeros(LONGEST if row == 150 else 1000, dtype=torch.long)} for row in range(6000)]
device.install()
device.state.stranded = int(os.environ.get("STRANDED_BYTES", 0))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.weight.register_hook(in_backward)

    def forward(self, input_ids):
        time.sleep(FORWARD_SECONDS)
        return {"loss": device.Layer.apply(self.weight, GPU_SECONDS, input_ids.numel() * ROW_BYTES) ** 2}


def in_backward(gradient):
    time.sleep(HOOK_SECONDS)  # hook


def collate(rows):
    time.sleep(HOST_SECONDS)
    return torch.utils.data.default_collate(rows)


model = Model()
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
if sys.argv[1] == "plain":
    for batch in torch.utils.data.DataLoader(ROWS, collate_fn=collate):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
else:
    import transformers

    arguments = transformers.TrainingArguments(
        os.environ["FMS_PERF_OUTPUT_DIR"],
        per_device_train_batch_size=1,
        gradient_accumulation_steps=int(os.environ.get("ACCUMULATION", 1)),
        num_train_epochs=1,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
    )
    transformers.Trainer(model, arguments, collate, train_dataset=ROWS, optimizers=(optimizer, None)).train()
