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
apiVersion: kubeflow.org/v1
kind: PyTorchJob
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
  nprocPerNode: "1"
  runPolicy:
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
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
              value: "0.1"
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
