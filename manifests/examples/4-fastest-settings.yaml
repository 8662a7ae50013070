# Which Trainer settings are fastest, and do they change the loss?
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: fastest-settings}
spec:
  sweep: {target: train_samples_per_second, base: fp32}
  variants:
    - {name: fp32, image: release, args: {tf32: false}}
    - {name: tf32, image: release, args: {tf32: true}}
    - {name: bf16, image: release, args: {tf32: true, bf16: true}}
    - {name: bf16-fused, image: release, args: {tf32: true, bf16: true, optim: adamw_torch_fused}}
  workload:
    trainer: builtin
    model: distilbert/distilgpt2
    dataset: {source: synthetic, rows: 4000}
    args: {per_device_train_batch_size: 16}
