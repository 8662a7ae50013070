"""Plants the faults that $PLANT lists, as KIND:AMOUNT,..., in whatever Trainer a trial runs."""

import gc
import os
import sys
import time
from pathlib import Path

PLANTS = {kind: float(amount) for kind, amount in (p.split(":") for p in os.environ.get("PLANT", "").split(",") if p)}
MIB = 2**20
kept, shapes, calls = [], set(), [0]


def before(owner, name, fault):
    usual = getattr(owner, name)

    def planted(*args, **kwargs):
        fault(*args, *kwargs.values())
        return usual(*args, **kwargs)

    setattr(owner, name, planted)


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def in_forward(trainer, model, inputs, *_):
    width = inputs["input_ids"].shape[1]
    if "shapes" in PLANTS and width not in shapes:  # seconds for each new length
        shapes.add(width)
        time.sleep(PLANTS["shapes"])
    if "quadratic" in PLANTS:  # bytes for each pair of positions
        b"x" * int(PLANTS["quadratic"] * width**2)
    if model.training:
        calls[0] += 1
        compute(PLANTS.get("slowing", 0) * calls[0])  # seconds more with every step
        if "leak" in PLANTS or calls[0] <= PLANTS.get("cache", 0):  # MiB a step; or half of one for so many steps
            kept.append(b"x" * int(PLANTS.get("leak", 0.5) * MIB))


def in_checkpoint(*_):
    time.sleep(PLANTS.get("checkpoints", 0))  # seconds
    once = Path(os.environ.get("PLANT_FOLDER", ""), "was-slow")
    if "one-write" in PLANTS and not once.exists():  # seconds, in one trial only
        once.touch()
        time.sleep(PLANTS["one-write"])


def in_worker(*_):
    if torch.utils.data.get_worker_info() and not kept:  # MiB in each
        kept.append(b"x" * int(PLANTS["workers"] * MIB))


def slower(training_step):
    def planted(*args, **kwargs):  # by a share of the time that it computes
        start = time.thread_time()
        loss = training_step(*args, **kwargs)
        compute(PLANTS["steps"] * (time.thread_time() - start))
        return loss

    return planted


if "FMS_PERF_CHANNEL" in os.environ:
    if sys.orig_argv[-1].endswith("fmsperf_trainer.py"):
        gc.disable()  # as the built-in trainer would before these imports
    import torch
    from transformers import PreTrainedTokenizerFast, Trainer

    before(Trainer, "compute_loss", in_forward)
    before(Trainer, "_save_checkpoint", in_checkpoint)
    if "steps" in PLANTS:
        Trainer.training_step = slower(Trainer.training_step)
    if "evaluation" in PLANTS:  # seconds a batch
        before(Trainer, "prediction_step", lambda *_: time.sleep(PLANTS["evaluation"]))
    if "workers" in PLANTS:
        before(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch", in_worker)
    if "tokenising" in PLANTS:  # seconds a text
        before(PreTrainedTokenizerFast, "_batch_encode_plus", lambda _, x, *__: compute(PLANTS["tokenising"] * len(x)))
