# Whoever may view or edit a namespace may do the same with its Benchmarks. Only the operator writes their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fms-perf-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - {apiGroups: [fms-perf.dev], resources: [benchmarks], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fms-perf-editor
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - apiGroups: [fms-perf.dev]
    resources: [benchmarks]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
