"""Writes the rows, the tokenizer and the weights that torchtune.yaml names into a folder."""

import random
import sys
from pathlib import Path

import sentencepiece
import torch
from omegaconf import OmegaConf
from torchtune import config

folder = Path(sys.argv[1])
settings = OmegaConf.load(Path(__file__).with_name("torchtune.yaml"))
luck = random.Random(0)
words = ["".join(luck.choices("abcdefghijklmnop", k=5)) for _ in range(500)]
(folder / "rows.txt").write_text("\n".join(" ".join(luck.choices(words, k=40)) for _ in range(4000)))
sentencepiece.SentencePieceTrainer.train(
    input=folder / "rows.txt", model_prefix=folder / "tokenizer", vocab_size=settings.model.vocab_size, model_type="bpe"
)
torch.save(config.instantiate(settings.model).state_dict(), folder / "model.pt")
