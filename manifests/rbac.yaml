# The operator's account and its rights, for one namespace. The Helm chart installs the same rules.
# Whoever may edit the namespace can act as this account, so it has no right on Kubeflow's resources.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fms-perf}
---
# Trials run under this account, which has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fms-perf-trial}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fms-perf}
rules:
  - {apiGroups: [fms-perf.dev], resources: [benchmarks], verbs: [list, watch]}
  - {apiGroups: [fms-perf.dev], resources: [benchmarks/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps, services], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  # What the tenancy port of OpenShift's monitoring asks for: the first in older releases, the second in newer ones.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fms-perf}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fms-perf}
subjects: [{kind: ServiceAccount, name: fms-perf}]
