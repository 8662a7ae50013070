"""A plain Trainer script that tokenises its data, evaluates and saves. With $FILTER it also drops the short rows."""

import os
import sys

import datasets
import transformers

model, data, held_out, *flags = sys.argv[1:]
(arguments,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses(flags)
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
rows = datasets.load_dataset("json", data_files={"train": data, "test": held_out})
rows = rows.map(lambda batch: tokenizer(batch["output"]), batched=True, remove_columns=["output"])
if os.environ.get("FILTER"):
    rows = rows.filter(lambda row: len(row["input_ids"]) > 12)
trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(model),
    arguments,
    train_dataset=rows["train"],
    eval_dataset=rows["test"],
    data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train()
trainer.save_model()
