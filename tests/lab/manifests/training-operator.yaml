# What the real Training Operator needs in order to serve its webhook from outside the cluster.
apiVersion: v1
kind: Namespace
metadata: {name: kubeflow}
---
apiVersion: v1
kind: Secret
metadata: {name: training-operator-webhook-cert, namespace: kubeflow}
---
apiVersion: v1
kind: Service
metadata: {name: training-operator, namespace: kubeflow}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator.training-operator.kubeflow.org}
webhooks:
  - name: validator.pytorchjob.training-operator.kubeflow.org
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: training-operator, namespace: kubeflow, port: 9443, path: /validate-kubeflow-org-v1-pytorchjob}
    rules: [{apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pytorchjobs]}]
