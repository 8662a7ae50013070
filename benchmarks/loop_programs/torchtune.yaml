# For torchtune's recipe full_finetune_single_device. `inputs` is a folder that torchtune_inputs.py has filled.
model:
  _component_: torchtune.models.llama2.llama2
  vocab_size: 300
  num_layers: 2
  num_heads: 4
  num_kv_heads: 4
  embed_dim: 96
  max_seq_len: 512
tokenizer:
  _component_: torchtune.models.llama2.llama2_tokenizer
  path: ${inputs}/tokenizer.model
  max_seq_len: 64
dataset:
  _component_: torchtune.datasets.text_completion_dataset
  source: text
  data_files: ${inputs}/rows.txt
checkpointer:
  _component_: torchtune.training.FullModelTorchTuneCheckpointer
  checkpoint_dir: ${inputs}
  checkpoint_files: [model.pt]
  output_dir: ${output_dir}
  model_type: LLAMA2
optimizer: {_component_: torch.optim.AdamW, lr: 0.001}
lr_scheduler: {_component_: torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup, num_warmup_steps: 10}
loss: {_component_: torchtune.modules.loss.CEWithChunkedOutputLoss}
metric_logger: {_component_: torchtune.training.metric_logging.StdoutLogger}
seed: 0
shuffle: true
batch_size: 4
gradient_accumulation_steps: 2
epochs: 20
max_steps_per_epoch: null
optimizer_in_bwd: false
resume_from_checkpoint: false
compile: false
device: cpu
dtype: fp32
