# Which cells of a matrix newly run out of memory? Those whose expert-parallel degree cannot work are never started.
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: out-of-memory}
spec:
  variants:
    - {name: reference, image: v2.8.2}
    - {name: release, image: release}
  workload:
    model: mistralai/Mixtral-8x7B-Instruct-v0.1
    modelConfig: {num_local_experts: 8}  # the operator does not ask the hub for it
    dataset: {source: alpaca, replication: 0.1}
    args: {per_device_train_batch_size: 1, torch_dtype: bfloat16}
  matrix:
    gpus: [4, 8]
    args.fast_moe: [[2], [4], [8]]
    args.gradient_accumulation_steps: [1, 16]
  require: ["gpus == 8 or args.gradient_accumulation_steps == 1"]
  decision:
    thresholds: {gpuMemory: 5%}
    budget: 48h
