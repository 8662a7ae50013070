"""Faults that only a GPU shows, for any Trainer. GPU_PLANT names one, and a comment marks its guilty line."""

import os

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import Trainer

FAULT, compute_loss, kept = os.environ["GPU_PLANT"], Trainer.compute_loss, []


def planted(trainer, model, inputs, return_outputs=False, **options):
    if FAULT == "math":
        with sdpa_kernel(SDPBackend.MATH):
            return compute_loss(trainer, model, inputs, return_outputs, **options)
    loss, outputs = compute_loss(trainer, model, inputs, True, **options)
    if FAULT == "logits":
        for rows in outputs.logits.detach().flatten(0, 1).split(1024) * 6:
            trainer.entropy = torch.special.entr(rows.float().softmax(-1)).sum()  # logits
    if FAULT == "kept" and not kept:
        kept.append(outputs.logits.detach().repeat(1, 8, 1))  # kept
    if FAULT == "flush":  # as transformers 4.41 did between the forward and the backward pass
        torch.cuda.empty_cache()  # flush
    return (loss, outputs) if return_outputs else loss


Trainer.compute_loss = planted
