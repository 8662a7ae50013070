{{/* At most 44 characters, so that the CronJob's name stays within 52. */}}
{{- define "fms-perf.name" -}}
{{- ternary .Release.Name (printf "%s-fms-perf" .Release.Name) (contains "fms-perf" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{- define "fms-perf.claim" -}}
{{- .Values.results.existingClaim | default (printf "%s-results" (include "fms-perf.name" .)) -}}
{{- end -}}

{{- define "fms-perf.instance" -}}
app.kubernetes.io/name: fms-perf
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fms-perf.operator" -}}
{{ include "fms-perf.instance" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "fms-perf.labels" -}}
{{ include "fms-perf.instance" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{/* What the operator's and the nightly job's pods share. It ends inside the list of volumes. */}}
{{- define "fms-perf.pod" -}}
serviceAccountName: {{ include "fms-perf.name" . }}
enableServiceLinks: false
securityContext: {{ merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) .Values.podSecurityContext | toJson }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
volumes:
  - name: results
    persistentVolumeClaim: {claimName: {{ include "fms-perf.claim" . | quote }}}
  - name: tmp
    emptyDir: {}
  {{- with .Values.registrySecret }}
  - name: registry
    secret: {secretName: {{ . | quote }}, items: [{key: .dockerconfigjson, path: config.json}]}
  {{- end }}
{{- end -}}

{{/* What their containers share. It ends inside the list of variables. */}}
{{- define "fms-perf.container" -}}
{{- $image := .Values.image -}}
{{- $repository := $image.repository | default (printf "image-registry.openshift-image-registry.svc:5000/%s/fms-perf" .Release.Namespace) -}}
image: {{ ternary (printf "%s@%s" $repository $image.digest) (printf "%s:%s" $repository $image.tag) (ne $image.digest "") | quote }}
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - {name: HOME, value: /tmp}
  - {name: USER, value: fms-perf}
  - {name: FMS_PERF_RESULTS, value: /results}
  {{- if .Values.registrySecret }}
  - {name: DOCKER_CONFIG, value: /registry}
  {{- end }}
  {{- with .Values.prometheus.url }}
  - {name: FMS_PERF_PROMETHEUS_URL, value: {{ . | quote }}}
  {{- end }}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{- define "fms-perf.webhook" -}}
{name: FMS_PERF_WEBHOOK_URL, valueFrom: {secretKeyRef: {name: {{ .Values.webhook.secret | quote }}, key: url}}}
{{- end -}}

{{- define "fms-perf.mounts" -}}
- {name: results, mountPath: /results}
- {name: tmp, mountPath: /tmp}
{{- if .Values.registrySecret }}
- {name: registry, mountPath: /registry, readOnly: true}
{{- end }}
{{- end -}}
