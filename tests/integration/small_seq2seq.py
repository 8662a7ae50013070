"""A training script in the manner of transformers' examples: Trainer arguments in, all_results.json out."""

import torch
from transformers import HfArgumentParser, T5Config, T5ForConditionalGeneration, Trainer, TrainingArguments, set_seed

[args] = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(args.seed)
config = T5Config(vocab_size=128, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=2, decoder_start_token_id=0)
rows = [
    {"input_ids": row, "decoder_input_ids": [0, *row[:7]], "labels": row[:8]}
    for row in torch.randint(2, 16, (64, 16)).tolist()
]
trainer = Trainer(T5ForConditionalGeneration(config), args, train_dataset=rows)
trainer.save_metrics("train", trainer.train().metrics)
