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
apiVersion: v1
kind: Service
metadata:
  name: trial
  labels:
    app.kubernetes.io/managed-by: fms-perf
    fms-perf.dev/benchmark: bench
    fms-perf.dev/run: run-1
    fms-perf.dev/job: trial
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    fms-perf.dev/job: trial
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trial
  labels:
    app.kubernetes.io/managed-by: fms-perf
    fms-perf.dev/benchmark: bench
    fms-perf.dev/run: run-1
    fms-perf.dev/job: trial
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    fms-perf.dev/variant: v1
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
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
        kueue.x-k8s.io/queue-name: gpus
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
      - name: pytorch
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
        - name: PET_NNODES
          value: "2"
        - name: PET_MASTER_ADDR
          value: trial-0.trial
        - name: PET_MASTER_PORT
          value: "29500"
        - name: PET_NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"
        resources:
          requests:
            cpu: "8"
            memory: "32Gi"
          limits:
            nvidia.com/gpu: 4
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
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  fms-perf.dev/job: trial
      subdomain: trial
