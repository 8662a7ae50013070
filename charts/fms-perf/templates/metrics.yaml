{{- if .Values.metrics.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fms-perf.name" . }}-metrics
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "fms-perf.operator" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fms-perf.name" . }}
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fms-perf.instance" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 1m}
{{- end }}
{{- end }}
