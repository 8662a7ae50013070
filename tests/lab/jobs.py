"""A bare PyTorchJob, for tests that need one which fms-perf did not make."""

RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pytorchjob(image, code, *, name="job", workers=0, **policy):
    container = {"name": "pytorch", "image": image, "command": ["python", "-c", code], "securityContext": RESTRICTED}
    template = {"spec": {"containers": [container], "terminationGracePeriodSeconds": 1}}
    counts = {"Master": 1, "Worker": workers}
    specs = {role: {"replicas": n, "restartPolicy": "Never", "template": template} for role, n in counts.items() if n}
    spec = {"pytorchReplicaSpecs": specs, "nprocPerNode": "2", "runPolicy": policy}
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}, "spec": spec}
