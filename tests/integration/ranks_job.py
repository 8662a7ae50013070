"""Training jobs on several CPU ranks, in which one rank misbehaves.

ENGINE is ddp, fsdp2, zero or trainer. FAULTS has words such as `1:evaluation:fail`: a rank, a part of the run, and what
that rank does there. Unless a launcher has started the ranks, this script forks them, so torch is imported only once.
"""

import os
import sys
import time
from collections import Counter

import torch
import torch._dynamo

ENGINE, STEPS = os.environ["ENGINE"], 60
if ENGINE == "trainer":
    from transformers import Trainer, TrainerCallback, TrainingArguments
elif ENGINE == "fsdp2":
    from torch.distributed.fsdp import fully_shard

visits = Counter()


def fail():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


DEEDS = {
    "fail": fail,
    "leave": sys.exit,
    "dawdle": lambda: time.sleep(0.1 * (visits["log"] < 10)),
    "track": lambda: time.sleep(4),
}


def reach(part):
    visits[part] += 1
    for rank, where, deed in (fault.split(":") for fault in os.environ.get("FAULTS", "").split()):
        if rank == os.environ["RANK"] and where in (part, f"{part}-{visits[part]}"):
            DEEDS[deed]()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(9, 4), torch.nn.Linear(4, 2)

    def forward(self, input_ids, labels=None):
        reach("forward" if self.training else "evaluation")
        return {"loss": (self.head(self.embedding(input_ids)) - 9).square().mean()}


def rows(count):
    return [{"input_ids": torch.ones(4, dtype=int), "labels": torch.ones(4, dtype=int)}] * count


def under_a_trainer():
    class Tracker(TrainerCallback):
        def on_step_end(self, *_, **__):
            reach("log")

    often = {"eval_strategy": "steps", "eval_steps": 10, "save_steps": 25, "disable_tqdm": True}
    arguments = TrainingArguments("out", max_steps=STEPS, use_cpu=True, report_to="none", **often)
    Trainer(Model(), arguments, train_dataset=rows(2000), eval_dataset=rows(400), callbacks=[Tracker()]).train()


def in_a_loop():
    model = Model()
    if ENGINE == "zero":
        import deepspeed

        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would be compiled for a minute.
        zero = {"stage": 2, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
        model, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
        backward, update = model.backward, model.step
    else:
        torch.distributed.init_process_group("gloo")
        model = fully_shard(model) if ENGINE == "fsdp2" else torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.AdamW(model.parameters())
        backward, update = torch.Tensor.backward, lambda: (optimizer.step(), optimizer.zero_grad())
    print("meets at port", os.environ["MASTER_PORT"])
    for step, batch in enumerate(torch.utils.data.DataLoader(rows(2 * STEPS), 2), 1):
        model.train()
        backward(model(**batch)["loss"])
        update()
        reach("log")
        if step % 25 == 0:
            model.eval()
            with torch.no_grad():
                for held_out in torch.utils.data.DataLoader(rows(40), 2):
                    torch.distributed.all_reduce(model(**held_out)["loss"])
            reach("checkpoint")
            torch.save(model.state_dict(), f"weights-{os.environ['RANK']}.pt")
            torch.distributed.barrier()


def train(rank=None):
    if rank is not None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=os.environ["PET_NPROC_PER_NODE"])
    reach("start-up")
    under_a_trainer() if ENGINE == "trainer" else in_a_loop()
    reach("after")
    torch.distributed.barrier()


if "RANK" in os.environ:
    train()
else:
    torch.multiprocessing.start_processes(train, nprocs=int(os.environ["PET_NPROC_PER_NODE"]), start_method="fork")
