"""A run of a small Llama under a Trainer, Lightning or a plain loop, with faults that only a whole run shows.

`planted_run.py LOOP [STEPS]`. PLANT names the faults, and a comment marks each guilty line. Their sizes are for steps
of about 30 ms. It evaluates and saves every 500 steps, and one row in 400 is long. On a GPU, the model and the
rows are larger.
"""

import os
import queue
import random
import sys
import threading
import time

import torch
import transformers

LOOP, STEPS = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 2000
FAULTS, MIB = os.environ.get("PLANT", "").split("+"), 2**20
OUTPUT = os.environ.get("FMS_PERF_OUTPUT_DIR", "output")
DEVICE, LONGER, WIDER = ("cuda", 8, 12) if torch.cuda.is_available() else ("cpu", 1, 1)
kept, seen, ends, state = [], set(), [], {"evaluations": 0, "passes": 0, "step": 0}
torch.set_num_threads(1)
torch.set_float32_matmul_precision("high")
transformers.set_seed(int(os.environ.get("FMS_PERF_SEED", 0)))


class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count, self.table = count, None

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if "hungry-workers" in FAULTS and self.table is None:
            self.table = b"x" * 150 * MIB  # hungry-workers
        if "slow-stream" in FAULTS and self.count > 1000:
            time.sleep(0.02)  # slow-stream
        length = 300 if index % 400 == 399 else random.Random(index).randint(60, 100)
        return {"input_ids": torch.arange(index, index + length * LONGER) % 500}


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": ids}


def in_forward(model, _, inputs):
    width = inputs["input_ids"].shape[1] // LONGER
    if not model.training:
        if "evaluation" in FAULTS:
            time.sleep(0.1)  # evaluation
        return
    state["passes"] += 1
    if "after-evaluation" in FAULTS and state["evaluations"]:
        time.sleep(0.012)  # after-evaluation
    if "late-model" in FAULTS and state["step"] >= 0.6 * STEPS:
        time.sleep(0.02)  # late-model
    if "long-rows" in FAULTS and width > 200:
        time.sleep(0.9)  # long-rows
    if "quadratic" in FAULTS and width > 200:
        b"x" * 3000 * width**2  # quadratic
    if "slowing" in FAULTS:
        time.sleep(0.000015 * state["passes"])  # slowing
    if "leak" in FAULTS:
        kept.append(b"x" * (MIB // 4))  # leak
    if "shapes" in FAULTS and width not in seen:
        seen.add(width)
        time.sleep(0.06)
    if "steps" in FAULTS:
        time.sleep(0.004)  # steps


def after_step(step):
    state["step"] = step
    ends.append(time.perf_counter())
    if "callback" in FAULTS and step % 200 == 0:
        time.sleep(2)  # callback
    if "schedule" in FAULTS and step >= 300:
        time.sleep(0.011)  # schedule
    if "crash-late" in FAULTS and step == 700:
        raise RuntimeError("a callback's own error")
    if "reads-gradients" in FAULTS and LOOP == "plain":
        model.lm_head.weight.grad.norm()


def after_evaluation():
    state["evaluations"] += 1
    if "kept-by-evaluation" in FAULTS:
        kept.append(b"x" * 50 * MIB)  # kept-by-evaluation


def before_saving():
    if "checkpoints" in FAULTS:
        time.sleep(4)  # checkpoints


def loader(count, **options):
    return torch.utils.data.DataLoader(Rows(count), 4, collate_fn=collate, **options)


def prefetched(batches):
    """A loader of the program's own: one thread, and a deep queue."""
    ready = queue.Queue(64)

    def fill():
        for batch in batches:
            if "slow-thread" in FAULTS:
                time.sleep(0.04)  # slow-thread
            ready.put(batch)
        ready.put(None)

    threading.Thread(target=fill, daemon=True).start()
    return iter(ready.get, None)


def with_trainer():
    class Events(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            after_step(state.global_step)

        def on_evaluate(self, *_, **__):
            after_evaluation()

    class Saving(transformers.Trainer):
        def _save(self, *args, **kwargs):
            before_saving()
            super()._save(*args, **kwargs)

        def _load_best_model(self):
            if "load-best" in FAULTS:
                raise RuntimeError("cannot load the best model")
            super()._load_best_model()

    known = transformers.TrainingArguments.__dataclass_fields__
    arguments = transformers.TrainingArguments(
        OUTPUT,
        **{"eval_strategy" if "eval_strategy" in known else "evaluation_strategy": "steps"},
        **{"use_cpu" if "use_cpu" in known else "no_cuda": DEVICE == "cpu"},
        **{"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "num_train_epochs": 2},
        **{"eval_steps": 500, "save_steps": 500, "save_total_limit": 1, "load_best_model_at_end": True},
        **{"dataloader_num_workers": WORKERS, "report_to": "none", "disable_tqdm": True},
    )
    rows = Rows(2 * STEPS * arguments.world_size)
    Saving(model, arguments, collate, train_dataset=rows, eval_dataset=Rows(160), callbacks=[Events()]).train()


def plainly():
    optimizer, step = torch.optim.AdamW(model.to(DEVICE).parameters(), 1e-4), 0
    for _ in range(2):
        batches = loader(2 * STEPS, shuffle=True, num_workers=WORKERS)
        for batch in prefetched(batches) if LOOP == "prefetching" else batches:
            optimizer.zero_grad()
            ids = batch["input_ids"].to(DEVICE)
            logits = model(input_ids=ids).logits
            torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).backward()
            optimizer.step()
            after_step(step := step + 1)
            if step % 500 == 0:
                model.eval()
                with torch.no_grad():
                    rows = (each["input_ids"].to(DEVICE) for each in loader(160))
                    print("loss", sum(model(input_ids=ids, labels=ids).loss.item() for ids in rows))
                after_evaluation()
                model.train()
                before_saving()
                torch.save(model.state_dict(), f"{OUTPUT}/weights.pt")


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch).loss

        def on_train_batch_end(self, *_):
            after_step(self.global_step)

        def validation_step(self, batch):
            self.log("loss", self.model(**batch).loss)

        def on_validation_end(self):
            after_evaluation()

        def on_save_checkpoint(self, _):
            before_saving()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-4)

    options = {"max_epochs": 2, "val_check_interval": 500, "num_sanity_val_steps": 0, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator=DEVICE, devices=1, default_root_dir=OUTPUT, logger=False, **options)
    trainer.fit(Module(), loader(2 * STEPS, shuffle=True, num_workers=WORKERS), loader(160))


WORKERS = 2 * bool({"workers", "hungry-workers", "slow-stream"} & set(FAULTS))
shape = {"hidden_size": 128 * WIDER, "intermediate_size": 384 * WIDER, "num_attention_heads": 4 * WIDER}
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(vocab_size=500, use_cache=False, num_hidden_layers=2, **shape)
)
model.register_forward_pre_hook(in_forward, with_kwargs=True)
os.makedirs(OUTPUT, exist_ok=True)  # noqa: PTH103
{"trainer": with_trainer, "plain": plainly, "prefetching": plainly, "lightning": with_lightning}[LOOP]()
if "merge" in FAULTS:
    time.sleep(18)  # merge
model.save_pretrained(f"{OUTPUT}/final")
early = ends[20:400]
print("mean step", (early[-1] - early[0]) / (len(early) - 1) if early[1:] else 0)
