# Sourced by with-cluster: installs the PyTorchJob CRD and starts a controller for it.
crd=${FMS_PERF_TEST_DATA:-}/upstream/kubeflow.org_pytorchjobs.yaml
[ -e "$crd" ] || crd=$HERE/manifests/pytorchjobs.yaml
cp "$crd" crds/pytorchjobs.yaml
kubectl create --validate=false -f crds/pytorchjobs.yaml >/dev/null

if [ -z "${FMS_PERF_TEST_TRAINING_OPERATOR:-}" ]; then
  kubectl create --validate=false -f "$HERE/manifests/pytorchjob-rules.yaml" >/dev/null
  daemon pytorchjobs env -C "$ROOT" "$PYTHON" -m tests.lab.pytorchjobs "https://$NODE" "$token" $STATE/pki/apiserver.crt
else
  kubectl create --validate=false -f "$HERE/manifests/training-operator.yaml" >/dev/null
  cp "$FMS_PERF_TEST_TRAINING_OPERATOR" training-operator
  # It reads its webhook's certificate from a fixed place in /tmp, so it gets a /tmp of its own.
  certs=operator-tmp/k8s-webhook-server/serving-certs
  mkdir -p $certs
  daemon pytorchjobs env -u TMPDIR unshare --mount sh -c 'mount --bind operator-tmp /tmp && exec "$@"' - \
    ./training-operator --enable-scheme=pytorchjob --metrics-bind-address=0 \
    --pytorch-init-container-image=localhost:5000/busybox:1
  # In a pod, the kubelet would copy the Secret that the operator fills.
  secret=(-n kubeflow secret/training-operator-webhook-cert)
  wait_for kubectl wait "${secret[@]}" --for='jsonpath={.data.tls\.crt}'
  for part in key crt; do
    kubectl get "${secret[@]}" -o "jsonpath={.data.tls\\.$part}" | base64 -d >tls.$part
  done
  mv tls.key tls.crt $certs/
  wait_for grep -q "Serving webhook server" log/pytorchjobs
fi
