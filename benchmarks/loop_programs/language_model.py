"""The small model and the rows that the programs beside this file train."""

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH = 500, 96, 64


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, input_ids):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH - 1)
        logits = self.head(self.layers(self.embed(input_ids[:, :-1]), mask, is_causal=True))
        return nn.functional.cross_entropy(logits.flatten(0, 1), input_ids[:, 1:].flatten())


def loader(batch_size):
    rows = [{"input_ids": row} for row in torch.randint(VOCABULARY, (4000, LENGTH))]
    return torch.utils.data.DataLoader(rows, batch_size, shuffle=True)
