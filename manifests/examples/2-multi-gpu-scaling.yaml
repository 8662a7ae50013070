# Does an upgrade of torch slow training down, and only on several GPUs?
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: multi-gpu-scaling}
spec:
  variants:
    - {name: torch-2.1, image: "quay.io/modh/fms-hf-tuning:release", packages: [torch==2.1.2, transformers==4.38.2]}
    - {name: torch-2.2, image: "quay.io/modh/fms-hf-tuning:release", packages: [torch==2.2.2, transformers==4.38.2]}
  workload:
    trainer: builtin
    model: google-t5/t5-small
    randomWeights: true
    dataset: {source: random-tokens}
    args: {per_device_train_batch_size: 16, max_steps: 1000000}
  matrix: {gpus: [1, 2, 4]}
