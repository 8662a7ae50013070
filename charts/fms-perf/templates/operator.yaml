{{- $name := include "fms-perf.name" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "fms-perf.operator" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fms-perf.operator" . | nindent 8 }}
    spec:
      {{- include "fms-perf.pod" . | nindent 6 }}
      containers:
        - name: operator
          args:
            - operator
            - --trial-account={{ $name }}-trial
            - {{ printf "--results-claim=%s" (include "fms-perf.claim" .) | quote }}
            - {{ printf "--allow=%s" (toJson .Values.allow) | quote }}
            - --health-port=8081
            {{- if .Values.metrics.enabled }}
            - --metrics-port=8080
            {{- end }}
            {{- with .Values.results.keepLogs }}
            - --keep-logs={{ . }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8081}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 8080}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 20
          volumeMounts: {{- include "fms-perf.mounts" . | nindent 12 }}
          {{- include "fms-perf.container" . | nindent 10 }}
            {{- if and .Values.webhook.secret .Values.webhook.benchmarks }}
            - {{ include "fms-perf.webhook" . }}
            {{- end }}
