import torch
from accelerate import Accelerator
from language_model import Model, loader

EPOCHS, ACCUMULATED = 20, 2
accelerator = Accelerator(gradient_accumulation_steps=ACCUMULATED)
torch.manual_seed(0)
model, batches = Model(), loader(4)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=EPOCHS * len(batches) // ACCUMULATED)
model, optimizer, batches, schedule = accelerator.prepare(model, optimizer, batches, schedule)
for _epoch in range(EPOCHS):
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch))
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
