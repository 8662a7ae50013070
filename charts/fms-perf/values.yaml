image:
  # Where you pushed the image that the Containerfile builds. Empty: the image stream `fms-perf` of this namespace in
  # OpenShift's internal registry, which is where `oc new-build --name fms-perf` puts it.
  repository: ""
  # The tag to run.
  tag: latest
  # A digest such as sha256:..., which wins over the tag.
  digest: ""
  # Always, IfNotPresent or Never. Empty: Kubernetes decides by the tag.
  pullPolicy: ""
  # Names of Secrets for pulling this image.
  pullSecrets: []

crds:
  # Install the Benchmark CRD and the users' ClusterRoles. That needs cluster rights, and only one release can own the
  # CRD and those roles. They stay after `helm uninstall`.
  install: true

results:
  # A PersistentVolumeClaim to use instead of the chart's own, which stays after `helm uninstall`.
  existingClaim: ""
  # The size of the chart's own claim.
  size: 10Gi
  # Empty: the cluster's default class.
  storageClass: ""
  # With ReadWriteOnce the nightly job runs on the operator's node. ReadWriteMany lifts that.
  accessMode: ReadWriteOnce
  # Delete raw logs this long after their run, such as 90d. Trials, results and reports stay. Empty: keep them.
  keepLogs: ""

# What a Benchmark may name. Whoever may create a Benchmark can read and use all of it. Entries may hold * wildcards.
allow:
  # Which of pytorchjobs, trainjobs and trainingruntimes the operator and the nightly job may create, without wildcards.
  # Everyone who may edit the namespace gains the same right. Empty: trials run as batch Jobs.
  kubeflow: []
  # Registries that the operator asks for the digest of a tag. Images from others must be named by digest.
  registries: [quay.io, registry.redhat.io, registry.access.redhat.com, ghcr.io, docker.io, nvcr.io]
  # Secrets for cluster.hubTokenSecret, volumes and variables.
  secrets: []
  # Secrets for imagePullSecrets only.
  pullSecrets: []
  # ConfigMaps for volumes and variables.
  configMaps: []
  # PersistentVolumeClaims for cluster.cacheClaim and volumes. The results volume is never allowed.
  claims: []
  # Keys of taints that pods may tolerate.
  tolerations: [nvidia.com/gpu, amd.com/gpu]
  # Pod labels, as key=value.
  labels: []
  # Pod annotations, as key=value, such as k8s.v1.cni.cncf.io/networks=roce.
  annotations: []
  # PriorityClasses.
  priorityClasses: []
  # RuntimeClasses.
  runtimeClasses: [nvidia]

prometheus:
  # Where DCGM metrics are. Empty: OpenShift's monitoring, if the service account may read it.
  url: ""

webhook:
  # A Secret whose key `url` is a Slack-compatible webhook. The nightly job posts each regression there once.
  secret: ""
  # Also post the regressions of applied Benchmarks.
  benchmarks: false

metrics:
  # Serve verdicts and changes to Prometheus, on port 8080 of a Service. Anyone who can reach it can read them.
  enabled: true
  # Create a ServiceMonitor for it. Needs the Prometheus operator, which OpenShift has.
  serviceMonitor: false

nightly:
  # Create the CronJob.
  enabled: false
  # A moving tag or an image, such as quay.io/modh/fms-hf-tuning:release. With wildcards in the tag, as in v2.*, the
  # newest match.
  candidate: ""
  # The image to compare with, pinned when first seen. Empty: the first night's candidate.
  baseline: ""
  # The name that results are stored under.
  name: nightly
  # A Benchmark's spec without its variants, such as {workload: {model: ...}, decision: {threshold: 5%}}.
  spec: {}
  # After a regression, find the first bad image and the guilty package.
  bisect: false
  # When to run, as a cron expression.
  schedule: "0 2 * * *"
  # The time zone of the schedule.
  timeZone: Etc/UTC
  # The longest that one night may take, waiting included.
  deadlineSeconds: 72000

# These apply to the operator's and the nightly job's pods, not to trials.
# Requests and limits.
resources:
  requests: {cpu: 100m, memory: 384Mi}
  limits: {memory: 2Gi}
# More of the pod's securityContext. Outside OpenShift most volumes need an fsGroup, such as {fsGroup: 1001}.
podSecurityContext: {}
# More environment variables, as in a container: a proxy, REQUESTS_CA_BUNDLE.
env: []
# A kubernetes.io/dockerconfigjson Secret with which to look up tags in private repositories.
registrySecret: ""
# Node labels.
nodeSelector: {}
# Tolerations.
tolerations: []
