"""The chart, installed as a user would, with the image that the Containerfile builds."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement

from tests.lab.cluster import kubectl, wait_until

ROOT = Path(__file__).parents[2]
SITE = f"opt/app-root/lib/python{sysconfig.get_python_version()}/site-packages"
# The image's root is read-only, so what is not compiled beforehand is compiled at every start.
_IMPORTS = """
import cyclopts, filelock, jinja2, kopf, kubernetes, packaging.requirements, prometheus_client, rich.table, scipy.stats
from pydantic import *
"""


def benchmark(name, **spec):
    return {"apiVersion": "fms-perf.dev/v1alpha1", "kind": "Benchmark", "metadata": {"name": name}, "spec": spec}


def await_crd():
    misspelt = benchmark("any", variants=[{"name": "any", "image": "registry.invalid/any:1"}], misspelt=1)
    wait_until(
        lambda: "misspelt" in kubectl("create", "--dry-run=server", "-f", "-", input=misspelt, check=False).stderr
    )


def install_crd():
    """What an administrator does for a namespace's admin."""
    kubectl("apply", "-f", ROOT / "manifests/crd.yaml", "-f", ROOT / "manifests/user-roles.yaml")
    await_crd()


def _distributions(name, extras, known):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        wanted = not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if wanted and (distribution := metadata.distribution(requirement.name)).name not in known:
            known[distribution.name] = distribution
            _distributions(requirement.name, requirement.extras, known)
    return known


def _dependency_layer():
    """The name of a cached layer with what builds and runs `fms-perf[operator]`, copied from this environment."""
    needed = _distributions("fms-perf", ["operator"], {})
    needed |= _distributions("hatchling", [], {"hatchling": metadata.distribution("hatchling")})
    pins = sorted(f"{name}=={distribution.version}" for name, distribution in needed.items())
    lab = Path(os.environ["FMS_PERF_LAB_CACHE"])
    layer = lab / "layers" / f"operator-{hashlib.sha256(repr([SITE, pins, _IMPORTS]).encode()).hexdigest()[:12]}"
    with FileLock(lab / "operator.lock"), tempfile.TemporaryDirectory(dir=lab) as work:
        if not layer.exists():
            site, tar = Path(work, "site"), Path(work, "tar")
            for file in (file for distribution in needed.values() for file in distribution.files):
                if not {"..", "tests"} & set(file.parts) and file.locate().exists():
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file.locate(), site / file)
            subprocess.run([sys.executable, "-S", "-E", "-c", _IMPORTS], cwd=site, check=True)
            with tarfile.open(tar, "w") as archive:
                archive.add(site, "opt/app-root", recursive=False)
                archive.add(site, SITE)
            with tar.open("rb") as data:
                blob = tar.replace(lab / "blobs/sha256" / hashlib.file_digest(data, "sha256").hexdigest())
            layer.symlink_to(blob)
    return layer.name


def _base_image(images):
    """Stands in for the Containerfile's: Python and pip. The lab has no index, so it also has the dependencies."""
    # Wheels leave these to the system.
    system = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
    files = {f"usr/lib/{name}": system / name for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")}
    env = {"PATH": "/opt/python/bin:/usr/bin:/bin", "PYTHONUSERBASE": "/opt/app-root"}
    env |= {"PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}  # pip reads the 0 as "do not isolate"
    layers = ["system", f"python-{sysconfig.get_python_version()}", _dependency_layer()]
    return images.push("fms-perf:base", layers, env, files, None, {"User": "0"})


@cache
def operator_image(images):
    """Builds the Containerfile without a daemon, once for each lab."""
    reference, lab = f"{images.registry}/fms-perf:test", Path(os.environ["FMS_PERF_LAB"])
    storage = f"--root={lab}/buildah", f"--runroot={lab}/buildah-run", "--storage-driver=overlay"
    with FileLock(lab / "buildah.lock"):
        if kubectl("digest", reference, program="crane", check=False).returncode:
            options = "--isolation=chroot", "--tls-verify=false", f"--from={_base_image(images)}", f"--tag={reference}"
            kubectl(*storage, "build", *options, ROOT, program="buildah")
            kubectl(*storage, "push", "--tls-verify=false", reference, program="buildah")
    return reference


class Release:
    """`fms-perf` in a namespace. Its operator may ask only the lab's registry."""

    def __init__(self, namespace, lab, images):
        self.namespace, self.lab, self.images = namespace, lab, images
        self.results = lab.state / "volumes" / f"{namespace.name}-results"
        self.results.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=777", "none", self.results], check=True)
        volume = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(self.results)},
            "claimRef": {"namespace": namespace.name, "name": "fms-perf-results"},
        }
        namespace.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name}, "spec": volume}
        )
        image = operator_image(images)
        registry = lab.for_pods(image).partition("/")[0]
        self.values = {
            "image": {"repository": image.rpartition(":")[0], "tag": "test"},
            "crds": {"install": False},
            "allow": {"registries": [registry]},
            "resources": None,  # the lab has no cgroups
            "env": [{"name": "FMS_PERF_INSECURE_REGISTRIES", "value": registry}],
        }

    def helm(self, *arguments, **options):
        return self.namespace.kubectl(*arguments, program="helm", **options)

    def deploy(self, verb="install", *flags, **values):
        self.values |= values
        self.helm(verb, "fms-perf", ROOT / "charts/fms-perf", "--values=-", *flags, input=json.dumps(self.values))

    def ready(self):
        """The operator's pod, once it answers its probe."""
        self.namespace.kubectl("rollout", "status", "deploy/fms-perf", "--timeout=180s")
        return self.pods()[0]

    def pods(self):
        pods = self.namespace.get("pods", "-l", "app.kubernetes.io/component=operator")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def image(self, name, step):
        """An image whose trainer takes this many seconds a step."""
        return self.lab.for_pods(self.images.python(name, env={"STANDIN_STEP": step, "BUILD": name}))

    def spec(self, **decision):
        """Short trials, and thresholds that a busy machine does not cross."""
        thresholds = dict.fromkeys(("hostMemory", "startupTime"), "90%")
        rule = {"threshold": "60%", "thresholds": thresholds, "steps": 12, "profile": "never"} | decision
        return {
            "workload": {"command": list(self.images.standin_command), "args": {"steps": 100_000}},
            "decision": rule,
        }

    def status(self, name):
        return self.namespace.get("benchmark", name).get("status", {})

    def finished(self, name):
        self.namespace.oc("wait", f"benchmark/{name}", "--for=condition=Finished", "--timeout=300s")
        return self.status(name)

    def trial_pods(self):
        return self.namespace.get("pods", "-l", "app.kubernetes.io/managed-by=fms-perf")

    def log(self):
        return self.namespace.kubectl("logs", "deploy/fms-perf", check=False).stdout

    def close(self):
        print(self.log())
        self.namespace.kubectl("delete", "deployments,benchmarks", "--all", "--wait=false", check=False)
