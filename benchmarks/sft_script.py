"""A plain SFTTrainer script on a small random Llama, which leaves every setting that it can at trl's default.

fms-perf compare-images trl==0.21.0 trl==0.22.2 --command 'python benchmarks/sft_script.py'
fms-perf bisect 'trl @ git+URL@v0.21.0' 'trl @ git+URL@v0.22.2' --command 'python benchmarks/sft_script.py'
"""

import os

from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from trl import SFTConfig, SFTTrainer

tokenizer = AutoTokenizer.from_pretrained(os.environ["FMS_PERF_MODEL"])
shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 12, "num_attention_heads": 2}
model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=256, **shape))
rows = Dataset.from_dict({"input_ids": [[(row + n) % 250 + 3 for n in range(32)] for row in range(2000)]})
settings = SFTConfig(os.environ["FMS_PERF_OUTPUT_DIR"], use_cpu=True, bf16=False, report_to=[])
SFTTrainer(model, args=settings, train_dataset=rows, processing_class=tokenizer).train()
