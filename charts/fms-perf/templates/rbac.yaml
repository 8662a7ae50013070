{{- $name := include "fms-perf.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-trial
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
rules:
{{- range .Files.Get "files/rules.yaml" | fromYamlArray }}
  {{- /* Where the metrics API is not served, a namespace's admin has no right on it to pass on. */}}
  {{- if or ($.Capabilities.APIVersions.Has "metrics.k8s.io/v1beta1") (not (has "metrics.k8s.io" .apiGroups)) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- if has "pytorchjobs" .Values.allow.kubeflow }}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [create, get, list, watch, delete]}
{{- end }}
{{- if has "trainjobs" .Values.allow.kubeflow }}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, get, list, watch, delete]}
{{- end }}
{{- if has "trainingruntimes" .Values.allow.kubeflow }}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [create, patch, delete]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "fms-perf.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
