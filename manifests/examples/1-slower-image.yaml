# Is the new tuning image slower? The third variant lays the old transformers over it, to see whether that is why.
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: slower-image}
spec:
  repository: quay.io/modh/fms-hf-tuning
  variants:
    - {name: old, image: 01b3824c9aba22d9d0695399681e6f0507840e7f}
    - {name: new, image: bd8bf628cd739c7a201a976bc3c1096785353f1a}
    - {name: pinned, image: bd8bf628cd739c7a201a976bc3c1096785353f1a, packages: [transformers==4.40.2]}
  workload:
    model: bigcode/gpt_bigcode-santacoder
    dataset: {source: alpaca, replication: 0.1}
    args: {per_device_train_batch_size: 4, gradient_accumulation_steps: 4}
