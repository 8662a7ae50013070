"""An imitation of a transformers training script, without torch, to which the real probe attaches.

It is one file, so that a test can copy it anywhere. Each setting in DEFAULTS is read from a flag (`--step 0.02`, so
from a workload's or variant's `args`), else from the environment (`STANDIN_STEP=0.02`). With `--output_dir` it
writes all_results.json. Other flags are accepted, and become Trainer arguments. Its ranks do not talk to each other.
"""

import importlib.machinery
import json
import os
import random
import sys
import time
import types
from pathlib import Path

DEFAULTS = {
    "step": 0.01,  # seconds a step
    "multi_step": 0.0,  # seconds added to each step when there are several processes
    "slow_rank": -1,  # the rank that takes twice as long
    "stall": 0.0,  # seconds added to every tenth step
    "warmup": 0.0,  # seconds added to each of the first three steps
    "noise": 0.0,  # the standard deviation of one factor on all the steps of this process
    "busy": 0,  # 1: burn that much CPU time instead of sleeping
    "steps": 1000,  # of the full run
    "resume": 0,  # the step to resume from
    "startup": 0.0,  # seconds before training
    "memory": 0.0,  # MiB held
    "leak": 0.0,  # MiB added each step
    "loss": 2.0,  # may be nan
    "tokens": 100,  # a step, and a quarter more with padding
    "fail": "",  # printed on standard error before exiting with `code`
    "fail_at": 3,  # the step that fails; 0 fails before training
    "code": 1,  # negative: die of that signal
}


def read_flags(words):
    flags = {}
    for word, following in zip(words, [*words[1:], "--"]):  # noqa: B905
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name] = value if equals else "1" if following.startswith("--") else following
            flags[name] = {"true": "1", "false": "0"}.get(flags[name], flags[name])
    return flags


FLAGS = read_flags(sys.argv[1:])
SET = types.SimpleNamespace(
    **{
        name: type(default)(FLAGS.get(name, os.environ.get(f"STANDIN_{name.upper()}", default)))
        for name, default in DEFAULTS.items()
    }
)


class Tensor:
    def __init__(self, size, nonzero):
        self.shape = (size,)
        self.numel = lambda: size
        self.count_nonzero = lambda: nonzero


class TrainerCallback:
    def on_train_begin(self, args, state, control, **kwargs):
        pass

    def on_step_end(self, args, state, control, **kwargs):
        pass


class Trainer:
    def __init__(self):
        self.args = types.SimpleNamespace(
            process_index=int(os.environ.get("RANK", 0)),
            world_size=int(os.environ.get("WORLD_SIZE", 1)),
            device=types.SimpleNamespace(type="cpu"),
            per_device_train_batch_size=4,
            gradient_accumulation_steps=1,
            bf16=False,
            fp16=False,
            to_dict=lambda: {"per_device_train_batch_size": 4, **FLAGS},
        )
        self.state = types.SimpleNamespace(global_step=SET.resume, max_steps=SET.steps)
        self.model = types.SimpleNamespace(parameters=list)
        self.callbacks = []
        self.held = [b"x" * int(SET.memory * 2**20)]
        self.pace = random.lognormvariate(0, SET.noise) * (2 if self.args.process_index == SET.slow_rank else 1)

    def add_callback(self, callback):
        self.callbacks.append(callback)

    def compute_loss(self, model, inputs):
        step = self.state.global_step + 1
        extra = SET.multi_step * (self.args.world_size > 1) + SET.stall * (step % 10 == 0) + SET.warmup * (step <= 3)
        spend((SET.step + extra) * self.pace)
        self.held.append(b"x" * int(SET.leak * 2**20))
        if step == SET.fail_at:
            fail_if_told()
        return SET.loss

    def training_step(self, model, inputs):
        return self.compute_loss(model, inputs)

    def train(self):
        start = time.perf_counter()
        self.state.global_step = SET.resume
        self.tell("on_train_begin")
        while self.state.global_step < SET.steps:
            ids = Tensor(SET.tokens * 5 // 4, SET.tokens)
            self.training_step(self.model, {"input_ids": ids, "attention_mask": ids})
            self.state.global_step += 1
            self.tell("on_step_end")
        runtime = time.perf_counter() - start
        metrics = {
            "train_runtime": runtime,
            "train_samples_per_second": 4 * self.args.world_size * SET.steps / runtime,
            "train_steps_per_second": SET.steps / runtime,
            "train_loss": SET.loss,
            "epoch": 1.0,
        }
        if self.args.process_index == 0:
            print(metrics)
        return types.SimpleNamespace(metrics=metrics)

    def tell(self, event):
        for callback in self.callbacks:
            getattr(callback, event)(self.args, self.state, None, model=self.model)


def spend(seconds):
    if not SET.busy:
        return time.sleep(seconds)
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def fail_if_told():
    if SET.fail:
        print(SET.fail, file=sys.stderr, flush=True)
        if SET.code < 0:
            os.kill(os.getpid(), -SET.code)
        sys.exit(SET.code)


class Importer:
    """Serves this file's classes as `transformers.trainer`, whose import the probe waits for."""

    def find_spec(self, name, path=None, target=None):
        if name in ("transformers", "transformers.trainer"):
            return importlib.machinery.ModuleSpec(name, self, is_package=name == "transformers")

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.Trainer, module.TrainerCallback = Trainer, TrainerCallback


def main():
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), Importer())
    trainer = importlib.import_module("transformers.trainer").Trainer()
    spend(SET.startup)
    if SET.fail_at == 0:
        fail_if_told()
    metrics = trainer.train().metrics
    if "output_dir" in FLAGS and trainer.args.process_index == 0:
        Path(FLAGS["output_dir"], "all_results.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
