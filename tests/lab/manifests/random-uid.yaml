# What OpenShift's restricted-v2 does to the pods of a namespace with a uid range. It also fills in every container's
# security context; here only the Training Operator's init container gets that, so that ours must bring their own.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: random-uid}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchExpressions: [{key: lab.fms-perf.dev/uid, operator: Exists}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  variables:
    - {name: uid, expression: "int(namespaceObject.metadata.labels['lab.fms-perf.dev/uid'])"}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{op: 'add', path: '/spec/securityContext/runAsUser', value: variables.uid},
           JSONPatch{op: 'add', path: '/spec/securityContext/fsGroup', value: variables.uid}]
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          object.spec.?initContainers.orValue([]).transformList(i, c, c.name == 'init-pytorch', JSONPatch{
            op: 'add',
            path: '/spec/initContainers/' + string(i) + '/securityContext',
            value: {
              'allowPrivilegeEscalation': dyn(false),
              'runAsNonRoot': dyn(true),
              'capabilities': dyn({'drop': ['ALL']}),
              'seccompProfile': dyn({'type': 'RuntimeDefault'})
            }
          })
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: random-uid}
spec: {policyName: random-uid}
---
# The rest of restricted-v2, for namespaces that ask for it: a pod that says nothing of its security gets it filled in.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: security-defaults}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchLabels: {lab.fms-perf.dev/security-defaults: "true"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          object.spec.containers.transformList(i, c, !has(c.securityContext), JSONPatch{
            op: 'add',
            path: '/spec/containers/' + string(i) + '/securityContext',
            value: {
              'allowPrivilegeEscalation': dyn(false),
              'runAsNonRoot': dyn(true),
              'capabilities': dyn({'drop': ['ALL']}),
              'seccompProfile': dyn({'type': 'RuntimeDefault'})
            }
          })
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: security-defaults}
spec: {policyName: security-defaults}
