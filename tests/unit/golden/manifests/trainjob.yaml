apiVersion: v1
kind: ConfigMap
metadata:
  name: trial
  labels:
    app.kubernetes.io/managed-by: fms-perf
    fms-perf.dev/benchmark: bench
    fms-perf.dev/run: run-1
    fms-perf.dev/job: trial
data: {}
binaryData: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: trial
  labels:
    app.kubernetes.io/managed-by: fms-perf
    fms-perf.dev/benchmark: bench
    fms-perf.dev/run: run-1
    fms-perf.dev/job: trial
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      failurePolicy:
        maxRestarts: 0
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            backoffLimit: 0
            template:
              metadata:
                annotations:
                  sidecar.istio.io/inject: 'false'
                  cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
                labels:
                  app.kubernetes.io/managed-by: fms-perf
                  fms-perf.dev/benchmark: bench
                  fms-perf.dev/run: run-1
                  fms-perf.dev/job: trial
              spec:
                restartPolicy: Never
                activeDeadlineSeconds: 23400
                terminationGracePeriodSeconds: 30
                automountServiceAccountToken: false
                enableServiceLinks: false
                securityContext:
                  runAsNonRoot: true
                  seccompProfile:
                    type: RuntimeDefault
                tolerations:
                - key: nvidia.com/gpu
                  operator: Exists
                  effect: NoSchedule
                containers:
                - name: node
                  image: registry.example/tuning:v1
                  imagePullPolicy: Always
                  command:
                  - python
                  - /fms-perf/entrypoint/fmsperf_unpack.py
                  - /fms-perf/code
                  - /fms-perf/entrypoint/settings.json
                  env:
                  - name: DATASET_REPLICATION
                    value: "1"
                  - name: NODE_NAME
                    valueFrom:
                      fieldRef:
                        fieldPath: spec.nodeName
                  - name: FMS_PERF_WORK
                    value: /fms-perf/work
                  - name: HOME
                    value: /fms-perf/home
                  - name: XDG_CACHE_HOME
                    value: /fms-perf/home/.cache
                  - name: HF_HOME
                    value: /fms-perf/home/.cache/huggingface
                  - name: USER
                    value: fms-perf
                  - name: TRITON_CACHE_DIR
                    value: /fms-perf/home/.cache/triton
                  - name: TORCHINDUCTOR_CACHE_DIR
                    value: /fms-perf/home/.cache/inductor
                  - name: FMS_PERF_HEARTBEAT
                    value: /fms-perf/signals/heartbeat
                  - name: FMS_PERF_HEARTBEAT_PATIENCE
                    value: "300"
                  - name: FMS_PERF_CACHE
                    value: /fms-perf/cache
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef:
                        name: hub
                        key: token
                  resources:
                    requests:
                      cpu: "2"
                      memory: "8Gi"
                    limits:
                      nvidia.com/gpu: 1
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities:
                      drop:
                      - ALL
                  volumeMounts:
                  - name: fms-perf-entrypoint
                    mountPath: /fms-perf/entrypoint
                    readOnly: true
                  - name: fms-perf-code
                    mountPath: /fms-perf/code
                  - name: fms-perf-work
                    mountPath: /fms-perf/work
                  - name: fms-perf-home
                    mountPath: /fms-perf/home
                  - name: shm
                    mountPath: /dev/shm
                  - name: fms-perf-signals
                    mountPath: /fms-perf/signals
                    readOnly: true
                  - name: fms-perf-cache
                    mountPath: /fms-perf/cache
                volumes:
                - name: fms-perf-entrypoint
                  configMap:
                    name: trial
                - name: fms-perf-work
                  emptyDir: {}
                - name: fms-perf-home
                  emptyDir: {}
                - name: fms-perf-code
                  emptyDir: {}
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: fms-perf-signals
                  downwardAPI:
                    items:
                    - path: release
                      fieldRef:
                        fieldPath: "metadata.annotations['fms-perf.dev/gate']"
                    - path: heartbeat
                      fieldRef:
                        fieldPath: "metadata.annotations['fms-perf.dev/heartbeat']"
                - name: fms-perf-cache
                  persistentVolumeClaim:
                    claimName: cache
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trial
  labels:
    app.kubernetes.io/managed-by: fms-perf
    fms-perf.dev/benchmark: bench
    fms-perf.dev/run: run-1
    fms-perf.dev/job: trial
  annotations:
    fms-perf.dev/variant: v1
spec:
  runtimeRef:
    apiGroup: trainer.kubeflow.org
    kind: TrainingRuntime
    name: trial
  trainer:
    numNodes: 1
    numProcPerNode: 1
