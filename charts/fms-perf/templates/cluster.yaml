{{- if .Values.crds.install }}
{{ .Files.Get "files/cluster.yaml" }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
---
{{ .Files.Get "files/policy.yaml" }}
{{- end }}
{{- end }}
