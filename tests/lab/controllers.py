"""The real Trainer and Kueue, run beside the lab for a while.

FMS_PERF_TEST_TRAINER names a folder with the programs `trainer` and `jobset`, and FMS_PERF_TEST_KUEUE one with `kueue`.
Each has their CRDs in `crds/`.
"""

import base64
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tests.lab.cluster import established, kubectl, wait_until

TRAINER, KUEUE = (os.environ.get(f"FMS_PERF_TEST_{name}") for name in ("TRAINER", "KUEUE"))
MANAGED = {"kueue.openshift.io/managed": "true"}
"""The label of the namespaces that Kueue manages on OpenShift."""


def only_with(*programs):
    """These programs are not to be had from a package index, so the test exists only where they are named."""

    def mark(test):
        test.__test__ = all(programs)
        return test

    return mark


@contextmanager
def installed(*files):
    arguments = [f"--filename={file}" for file in files]
    names = kubectl("create", "--validate=false", "-o", "name", *arguments).stdout.split()
    try:
        established(*names)
        yield
    finally:
        kubectl("delete", *names)


@contextmanager
def created(*manifests):
    items = {"apiVersion": "v1", "kind": "List", "items": manifests}
    kubectl("create", "-f", "-", input=items)
    try:
        yield
    finally:
        kubectl("delete", "--wait=false", "--ignore-not-found", "-f", "-", input=items)


@contextmanager
def _running(lab, program, port, config, hooks, namespaces=None):
    """`hooks` are (`mutate` or `validate`, apiVersion, kind)."""
    home = lab.state / f"home-{program.name}"
    certs = home / "k8s-webhook-server" / "serving-certs"
    certs.mkdir(parents=True, exist_ok=True)
    for part in "crt", "key":
        (certs / f"tls.{part}").write_bytes((lab.state / f"pki/apiserver.{part}").read_bytes())
    config = config | {"kind": "Configuration", "leaderElection": {"leaderElect": False}}
    config |= {"metrics": {"bindAddress": "0"}, "health": {"healthProbeBindAddress": "0"}}
    config["webhook"] = {"port": port, "host": lab.address} | ({"certDir": str(certs)} if namespaces else {})
    (home / "config.yaml").write_text(yaml.safe_dump(config))

    def listens():
        assert process.poll() is None, (lab.state / "log" / program.name).read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex((lab.address, port)) == 0

    def webhook(verb, api_version, kind):
        group, _, version = api_version.rpartition("/")
        url = f"https://{lab.address}:{port}/{verb}-{group.replace('.', '-')}-{version}-{kind}"
        hook = {
            "name": f"{kind}.{program.name}.fms-perf.dev",
            "clientConfig": {"url": url, "caBundle": base64.b64encode((certs / "tls.crt").read_bytes()).decode()},
            "rules": [
                {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [f"{kind}s"]}
            ],
            "namespaceSelector": {"matchLabels": namespaces or {}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        configuration = f"{'Mutating' if verb == 'mutate' else 'Validating'}WebhookConfiguration"
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": configuration}
        return head | {"metadata": {"name": f"{program.name}-{kind}"}, "webhooks": [hook]}

    command, env = [program, "--config", home / "config.yaml"], os.environ | {"TMPDIR": str(home)}
    if program.name == "kueue":  # it reads a certificate from a fixed place in /etc, so it gets an /etc of its own
        shutil.copytree(certs, home / "etc/kueue/metrics/certs", dirs_exist_ok=True)
        command = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', home / "etc", *command]
    with (lab.state / "log" / program.name).open("w") as log, subprocess.Popen(command, env=env, stderr=log) as process:
        try:
            wait_until(listens, timeout=60, what=program.name)
            with created(*(webhook(*hook) for hook in hooks)):
                yield
        finally:
            process.kill()


@contextmanager
def trainer(lab):
    folder, api, jobsets = Path(TRAINER), "trainer.kubeflow.org/v1alpha1", "jobset.x-k8s.io/v1alpha2"
    with ExitStack() as stack:
        stack.enter_context(installed(folder / "crds"))
        stack.callback(_release_finalizers, "trainingruntimes,clustertrainingruntimes")
        config = {"apiVersion": "config.trainer.kubeflow.org/v1alpha1", "certManagement": {"enable": False}}
        hooks = [("validate", api, kind) for kind in ("trainjob", "trainingruntime")]
        stack.enter_context(_running(lab, folder / "trainer", 9451, config, hooks))
        config = {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": False}}
        hooks = [(verb, jobsets, "jobset") for verb in ("mutate", "validate")]
        stack.enter_context(_running(lab, folder / "jobset", 9452, config, hooks))
        yield


@contextmanager
def kueue(lab, *, train_jobs=False):
    """As OpenShift AI sets it up: for labelled namespaces only, and for pods but not for batch Jobs."""
    kinds = {"kubeflow.org/pytorchjob": "kubeflow.org/v1", "pod": "v1"}
    kinds |= {"trainer.kubeflow.org/trainjob": "trainer.kubeflow.org/v1alpha1"} if train_jobs else {}
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": [*kinds, "deployment", "statefulset"]},
        "managedJobsNamespaceSelector": {"matchLabels": MANAGED},
        "featureGates": {"VisibilityOnDemand": False},
    }
    hooks = [(verb, api, name.rpartition("/")[2]) for name, api in kinds.items() for verb in ("mutate", "validate")]
    with installed(Path(KUEUE, "crds")):
        try:
            with _running(lab, Path(KUEUE, "kueue"), 9453, config, hooks, MANAGED):
                yield
        finally:
            _release_finalizers("workloads,clusterqueues,resourceflavors,pods")


def _release_finalizers(kinds):
    """With their controller gone, nothing else would."""
    held = kubectl("get", kinds, "-A", "-o", "yaml").stdout
    for item in yaml.safe_load(held)["items"]:
        if item["metadata"].get("finalizers"):
            where = item["kind"], item["metadata"]["name"], "-n", item["metadata"].get("namespace", "default")
            kubectl("patch", *where, "--type=merge", "-p", '{"metadata": {"finalizers": null}}', check=False)
