"""A tiny Llama learns to answer prompts under a real Trainer. FAULT names what is changed about that.

It trains in bfloat16 on a GPU if there is one. With arguments, it makes a full run of each and prints its test loss.
LORA, DROPOUT, RATE, SEED and STEPS set the rest.
"""

import os
import random
import sys
import tempfile

import torch
import transformers

ON_GPU, RANK = torch.cuda.is_available(), int(os.environ.get("RANK", "0"))
SEED, STEPS = int(os.environ.get("SEED", "0")), int(os.environ.get("STEPS", "300"))
VOCABULARY, PAD, END, IGNORED = 64, 0, 1, -100


def example(number):
    """The answer counts on from the prompt's last token, in strides of three."""
    draw = random.Random(number)
    prompt = [draw.randrange(2, VOCABULARY) for _ in range(draw.randint(4, 10))]
    answer = [2 + (prompt[-1] + 3 * place) % (VOCABULARY - 2) for place in range(draw.randint(2, 12))]
    return {"prompt": prompt, "answer": [*answer, END]}


def collate(examples, fault=None):
    rows = [(row["prompt"] + row["answer"], [IGNORED] * len(row["prompt"]) + row["answer"]) for row in examples]
    change = {
        "truncated": lambda ids, labels: (ids[:12], labels[:12]),
        "labels-vanish": lambda ids, labels: (ids, labels if ids[0] % 2 else [IGNORED] * len(ids)),
        "labels-shifted": lambda ids, labels: (ids, [*labels[1:], IGNORED]),
        "prompt-trained": lambda ids, labels: (ids, ids),
        "end-not-trained": lambda ids, labels: (ids, [*labels[:-1], IGNORED]),
    }.get(fault, lambda *row: row)
    rows = [change(*row) for row in rows[: 1 if fault == "first-row-only" else None]]
    width = 32 if fault == "more-padding" else max(len(ids) for ids, _ in rows)

    def padded(values, filler):
        return torch.tensor([row + [filler] * (width - len(row)) for row in values])

    return {
        "input_ids": padded([ids for ids, _ in rows], PAD),
        "attention_mask": padded([[1] * len(ids) for ids, _ in rows], 0),
        "labels": padded([labels for _, labels in rows], IGNORED),
    }


def make_model(fault):
    torch.manual_seed(SEED)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    dropout = float(os.environ.get("DROPOUT", "0"))
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, attention_dropout=dropout, use_cache=False, **shape)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager" if fault == "eager" else "sdpa"
    )
    for _, weights in sorted(model.named_parameters()):  # Releases initialise differently.
        if weights.dim() > 1:
            weights.data.normal_(std=0.02, generator=torch.Generator().manual_seed(SEED + len(_) + sum(_.encode())))
    layer = model.model.layers[1]
    model = model.to(torch.bfloat16) if ON_GPU or fault == "bfloat16" or os.environ.get("BFLOAT16") else model
    if os.environ.get("LORA"):
        import peft

        torch.manual_seed(SEED)
        targets = ["q_proj", "v_proj"] + ["up_proj", "down_proj", "lm_head"] * (fault != "fewer-adapters")
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=targets, lora_dropout=dropout))
    if fault == "frozen":
        layer.requires_grad_(False)
    if fault == "cut-off":
        layer.mlp.register_forward_hook(lambda _, inputs, output: output.detach())
    for weights in {"ascent": model, "one-reversed": layer.mlp}.get(fault, torch.nn.Module()).parameters():
        if weights.requires_grad:
            weights.register_hook(torch.neg)
    return model, layer


class Planted(transformers.Trainer):
    fault = layer = None
    passes = 0

    def create_optimizer(self, *args, **kwargs):
        optimizer = super().create_optimizer(*args, **kwargs)
        own = set(self.layer.mlp.parameters())
        if self.fault == "stale-optimizer":  # The weights are replaced after the optimizer got them.
            self.layer.mlp.up_proj.weight = torch.nn.Parameter(self.layer.mlp.up_proj.weight.detach().clone())
        if self.fault == "one-slow":
            optimizer.param_groups[0]["params"] = [p for p in optimizer.param_groups[0]["params"] if p not in own]
            optimizer.add_param_group({"params": list(own), "lr": self.args.learning_rate / 10, "weight_decay": 0})
        return optimizer

    def training_step(self, model, inputs, *args, **kwargs):
        self.passes += 1
        if self.fault == "last-pass-only":
            model.zero_grad()
        if self.fault == "other-masks":
            torch.rand(int(os.environ.get("DRAWS", "1")), device=self.args.device)
        if self.fault == "unsynchronised":  # as when DDP's hooks are lost, or its wrapper is not the one called
            with model.no_sync():
                return super().training_step(model, inputs, *args, **kwargs)
        loss = super().training_step(model, inputs, *args, **kwargs)
        if self.fault == "stops-later" and self.state.global_step >= 10:
            model.zero_grad()
        if self.fault == "clipped-on-one-rank" and RANK == 0:
            self.layer.input_layernorm.weight.grad.clamp_(-1e-5, 1e-5)
        if self.fault == "lossy-link" and RANK == 1 and self.passes % 10 == 0:
            self.layer.mlp.down_proj.weight.grad[::2] = 0
        return loss


class Rows(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault, self.drawn = fault, 0

    def __len__(self):
        return 20_000

    def __getitem__(self, index):
        self.drawn += 1  # Ranks, or a loader's workers, that share a seed draw the same rows.
        return example(self.drawn if self.fault == "same-rows" else index % 16 if self.fault == "few-rows" else index)


def train(fault):
    model, layer = make_model(fault)
    settings = {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "max_steps": STEPS // 3 if fault == "shorter" else STEPS,
        "learning_rate": float(os.environ.get("RATE", "1e-3")),
        "warmup_steps": STEPS // 10,
        "lr_scheduler_type": "constant_with_warmup" if fault == "no-decay" else "linear",
        "weight_decay": 5.0 if fault == "weight-decay" else 0.0,
        "seed": SEED,
        "data_seed": SEED + (fault == "other-order"),
    }
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    plain = {"use_cpu": not ON_GPU, "remove_unused_columns": False, "ddp_find_unused_parameters": False}
    with tempfile.TemporaryDirectory() as output:
        arguments = transformers.TrainingArguments(output, **settings, **quiet, **plain)
        trainer = Planted(model, arguments, lambda rows: collate(rows, fault), train_dataset=Rows(fault))
        trainer.fault, trainer.layer = fault, layer
        if fault == "never-zeroed":
            model.zero_grad = lambda *_, **__: None
        trainer.train()
    held_out = collate([example(-1 - 20_000 - number) for number in range(256)])
    with torch.no_grad():
        return model.eval()(**{key: tensor.to(model.device) for key, tensor in held_out.items()}).loss.item()


if __name__ == "__main__":
    for name in sys.argv[1:] or [os.environ.get("FAULT", "none")]:
        loss = train(name)
        if RANK == 0:
            print(f"test loss of {name}: {loss:.4f}", flush=True)
