{{- if .Values.nightly.enabled }}
{{- $name := include "fms-perf.name" . }}
{{- $nightly := .Values.nightly }}
{{- $account := dict "podTemplate" (dict "spec" (dict "serviceAccountName" (printf "%s-trial" $name))) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-nightly
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
data:
  benchmark.yaml: {{ dict "spec" (mergeOverwrite $account $nightly.spec) | toJson | quote }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-nightly
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
spec:
  schedule: {{ $nightly.schedule | quote }}
  timeZone: {{ $nightly.timeZone | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 14400
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # A regression fails the Job, and measuring it again would only spend GPU time.
      backoffLimit: 0
      activeDeadlineSeconds: {{ $nightly.deadlineSeconds | int }}
      template:
        metadata:
          labels:
            {{- include "fms-perf.instance" . | nindent 12 }}
            app.kubernetes.io/component: nightly
        spec:
          restartPolicy: Never
          {{- if eq .Values.results.accessMode "ReadWriteOnce" }}
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "fms-perf.operator" . | nindent 22 }}
          {{- end }}
          {{- include "fms-perf.pod" . | nindent 10 }}
            - name: benchmark
              configMap: {name: {{ $name }}-nightly}
          containers:
            - name: nightly
              args:
                - nightly
                - {{ required "nightly.candidate must name the tag or image to watch" $nightly.candidate | quote }}
                - --name={{ $nightly.name }}
                - --filename=/nightly/benchmark.yaml
                {{- with $nightly.baseline }}
                - {{ printf "--baseline=%s" . | quote }}
                {{- end }}
                {{- if $nightly.bisect }}
                - --bisect
                {{- end }}
              volumeMounts:
                {{- include "fms-perf.mounts" . | nindent 16 }}
                - {name: benchmark, mountPath: /nightly, readOnly: true}
              {{- include "fms-perf.container" . | nindent 14 }}
                {{- if .Values.webhook.secret }}
                - {{ include "fms-perf.webhook" . }}
                {{- end }}
{{- end }}
