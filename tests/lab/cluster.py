"""What the cluster tests hold in their hands: a namespace to work in, and the lab around it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

RBAC = "rbac.authorization.k8s.io"


def wait_until(condition, timeout=120, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.3)
    return value


def established(*crds):
    """`kubectl wait` fails outright on a CRD that has no conditions yet."""
    wait_until(lambda: kubectl("wait", "--for=condition=Established", *crds, check=False).returncode == 0)


def kubectl(*arguments, input=None, check=True, program="kubectl"):
    """`input` is text, or a manifest as a dict."""
    text = json.dumps(input) if isinstance(input, dict) else input
    done = subprocess.run([program, *map(str, arguments)], input=text, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done


class Namespace:
    """Every command here works in this namespace, through a kubeconfig whose context names it."""

    def __init__(self, name, uid, folder):
        self.name, self.uid, self.folder = name, uid, folder
        self.results = folder / "results"
        self.kubeconfig = self._write_kubeconfig("kubeconfig")
        self._started = []

    def _write_kubeconfig(self, name, user=None):
        config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
        config["contexts"][0]["context"]["namespace"] = self.name
        if user:
            config["users"][0]["user"] = user
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def kubectl(self, *arguments, **options):
        return kubectl(f"--kubeconfig={self.kubeconfig}", *arguments, **options)

    def oc(self, *arguments, **options):
        return self.kubectl(*arguments, program="oc", **options)

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", input={"apiVersion": "v1", "kind": "List", "items": manifests})

    def get(self, *arguments):
        """The object, or the list of objects, that `kubectl get` finds."""
        answer = json.loads(self.kubectl("get", *arguments, "-o", "json").stdout)
        return answer.get("items", answer)

    def account(self, name, rules):
        """The path of a kubeconfig for a new service account with these RBAC rules in the namespace."""
        self.apply({"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules})
        return self.member(name, kind="Role")

    def member(self, name, kind="ClusterRole"):
        """The path of a kubeconfig for a new service account that has only this role, such as `edit`, here."""
        subject = {"kind": "ServiceAccount", "name": name, "namespace": self.name}
        binding = {"subjects": [subject], "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name}}
        self.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}},
            {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": name}, **binding},
        )
        token = self.kubectl("create", "token", name).stdout.strip()
        return self._write_kubeconfig(f"kubeconfig-{name}", {"token": token})

    def start_fms_perf(self, *arguments, env=None, **options):
        """The running command. It is killed when the test ends."""
        env = {**os.environ, "KUBECONFIG": str(self.kubeconfig), "FMS_PERF_RESULTS": str(self.results), **(env or {})}
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        command = [sys.executable, "-m", "fms_perf", *map(str, arguments)]
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=env, text=True, **options))
        return self._started[-1]

    def fms_perf(self, *arguments, input=None, env=None, timeout=500):
        """The finished command, whatever its exit code."""
        process = self.start_fms_perf(*arguments, env=env)
        stdout, stderr = process.communicate(input, timeout)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        # Deleting a namespace takes many seconds, and the next test needs the GPUs.
        self.kubectl("delete", "pytorchjobs,jobs,pods", "--all", "--grace-period=1", "--wait=false", check=False)
        self.kubectl("delete", "namespace", self.name, "--wait=false")


class Lab:
    """Powers that only the lab gives."""

    node = "node-0"
    address = "198.18.0.1"
    """Pods reach a server of the test at this address."""

    def __init__(self, state):
        self.state = Path(state)

    def for_pods(self, reference):
        """An image's name for use inside a pod, which needs FMS_PERF_INSECURE_REGISTRIES. The node knows it too."""
        return reference.replace("localhost", self.address, 1)

    def volume(self, namespace, name="data"):
        """Makes a PersistentVolumeClaim of this name, and returns the folder behind it."""
        volume = f"{namespace.name}-{name}"
        folder = self.state / "volumes" / volume
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        size, shared = {"storage": "10Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        backing = {"capacity": size, "hostPath": {"path": str(folder)}}
        backing["claimRef"] = {"namespace": namespace.name, "name": name}
        claim = {"volumeName": volume, "resources": {"requests": size}}
        namespace.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": shared | backing},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": shared | claim},
        )
        namespace.kubectl("wait", f"pvc/{name}", "--for=jsonpath={.status.phase}=Bound", "--timeout=60s")
        return folder

    def restart_api_server(self):
        """Kills it, and returns once its successor is ready."""
        pid = (self.state / "api.pid").read_text()
        os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda: (self.state / "api.pid").read_text() != pid, what="a new API server")
        wait_until(lambda: kubectl("get", "--raw", "/readyz", check=False).returncode == 0, what="the API server")

    @contextmanager
    def gpus(self, count):
        """Gives the node this many GPUs for a while."""

        def offer(count):
            status = dict.fromkeys(("capacity", "allocatable"), {"nvidia.com/gpu": str(count)})  # noqa: RUF024
            kubectl("patch", "node", self.node, "--subresource=status", "-p", json.dumps({"status": status}))

        before = kubectl("get", "node", self.node, "-o", r"jsonpath={.status.capacity.nvidia\.com/gpu}").stdout
        offer(count)
        try:
            yield
        finally:
            offer(before)

    @contextmanager
    def without_pytorchjobs(self):
        """Removes the CRD for a while."""
        kubectl("delete", "crd", "pytorchjobs.kubeflow.org")
        try:
            yield
        finally:
            kubectl("create", "-f", self.state / "crds" / "pytorchjobs.yaml")
            established("crd/pytorchjobs.kubeflow.org")
