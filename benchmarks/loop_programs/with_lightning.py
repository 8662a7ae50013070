import sys

import lightning
import torch
from language_model import Model, loader


class Training(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)

    def validation_step(self, batch):
        self.log("validation_loss", self.model(**batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


lightning.seed_everything(0)
trainer = lightning.Trainer(max_epochs=20, accumulate_grad_batches=2, default_root_dir=sys.argv[1])
trainer.fit(Training(), loader(4), loader(4))
