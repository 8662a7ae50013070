import torch
from language_model import Model, loader

torch.manual_seed(0)
model, batches = Model(), loader(8)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for _epoch in range(20):
    for batch in batches:
        model(**batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
