# Compare two images while stepping over stretches of bad data. `fms-perf dataset samples` says what an iteration saw.
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: skip-bad-data}
spec:
  variants:
    - {name: reference, image: v2.8.2}
    - {name: release, image: release}
  workload:
    trainer: builtin
    skipTrainIterationRange: ["2-4", "7-11"]
    args: {per_device_train_batch_size: 8, max_steps: 200}
  decision: {full: true}
