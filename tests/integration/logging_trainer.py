"""A user's own training script, without our probe. Its argument says how the run goes."""

import os
import sys
from pathlib import Path

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

folder, fate = sys.argv[1:]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.calls = 0

    def forward(self, inputs, labels):
        self.calls += 1
        loss = (self.layer(inputs) - labels).pow(2).mean()
        if self.calls > 4 and fate == "nan":
            loss = loss * float("nan")
        if self.calls > 4 and fate == "full-disk" and os.environ["RANK"] == "1":
            Path("/dev/full").write_text("checkpoint")
        return {"loss": loss}


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        control.should_training_stop = control.should_training_stop or (fate == "stop" and state.global_step == 4)


torch.manual_seed(0)
rows = [{"inputs": torch.randn(4), "labels": torch.randn(1)} for _ in range(96)]
arguments = TrainingArguments(
    folder,
    max_steps=12,
    logging_steps=2,
    per_device_train_batch_size=4,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
    ddp_backend="gloo",
    log_level="info",
)
trainer = Trainer(Model(), arguments, train_dataset=rows, callbacks=[Stop()])
metrics = trainer.train().metrics
trainer.log_metrics("train", metrics)
trainer.save_metrics("train", metrics)
trainer.save_state()

# Gloo's threads now and then abort the interpreter as it shuts down.
trainer.accelerator.wait_for_everyone()
sys.stdout.flush()
os._exit(0)
