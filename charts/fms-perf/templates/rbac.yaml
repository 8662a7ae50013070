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
  {{- /* OpenShift AI lets only cluster administrators write runtimes. Without that right, an existing one is used. */}}
  {{- if or $.Values.crds.install (not (has "trainingruntimes" .resources)) }}
  - {{ toJson . }}
  {{- end }}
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
