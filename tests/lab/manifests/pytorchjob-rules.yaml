# The stand-in for the Training Operator's webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pytorchjob-rules}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pytorchjobs]}]
  variables:
    - {name: specs, expression: object.spec.pytorchReplicaSpecs}
  validations:
    - expression: object.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
      message: metadata.name must be a DNS-1035 label
    - expression: variables.specs.all(role, role in ['Master', 'Worker'])
      message: the replica types are Master and Worker
    - expression: "!has(variables.specs.Master) || variables.specs.Master.?replicas.orValue(0) == 1"
      message: Master.replicas must be 1
    - expression: variables.specs.all(role, variables.specs[role].template.spec.containers.exists(c, c.name == 'pytorch'))
      message: each replica type needs a container named pytorch
    - expression: variables.specs.all(role, variables.specs[role].template.spec.containers.all(c, has(c.image)))
      message: each container needs an image
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pytorchjob-rules}
spec: {policyName: pytorchjob-rules, validationActions: [Deny]}
