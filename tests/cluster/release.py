"""The chart, installed as a user would, with an image made of this checkout and its environment."""

import hashlib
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
SITE = f"opt/python/lib/python{sysconfig.get_python_version()}/site-packages"
# The image's root is read-only, so what is not compiled beforehand is compiled at every start.
_IMPORTS = (
    "import cyclopts, jinja2, kopf, kubernetes, prometheus_api_client, prometheus_client, rich.table, scipy.stats"
)


def benchmark(name, **spec):
    return {"apiVersion": "fms-perf.dev/v1alpha1", "kind": "Benchmark", "metadata": {"name": name}, "spec": spec}


def await_crd():
    misspelt = benchmark("any", variants=[{"name": "any", "image": "registry.invalid/any:1"}], misspelt=1)
    wait_until(
        lambda: "misspelt" in kubectl("create", "--dry-run=server", "-f", "-", input=misspelt, check=False).stderr
    )


def install_crd():
    kubectl("apply", "-f", ROOT / "manifests/crd.yaml")
    await_crd()


def _distributions(name, extras, found):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        wanted = not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if wanted and (distribution := metadata.distribution(requirement.name)).name not in found:
            found[distribution.name] = distribution
            _distributions(requirement.name, requirement.extras, found)
    return found


def _dependency_layer():
    """The name of a cached layer with what `fms-perf[operator]` needs, copied from this environment."""
    needed = _distributions("fms-perf", ["operator"], {})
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
                archive.add(site, SITE, filter=lambda entry: entry.replace(mode=0o755))
            with tar.open("rb") as data:
                blob = tar.replace(lab / "blobs/sha256" / hashlib.file_digest(data, "sha256").hexdigest())
            layer.symlink_to(blob)
    return layer.name


@cache
def operator_image(images):
    script = "#!/opt/python/bin/python\nfrom fms_perf.cli.app import main\nmain()\n"
    files = {f"{SITE}/fms_perf": ROOT / "operator/fms_perf", "opt/python/bin/fms-perf": script}
    files[f"{SITE}/fms_perf-0.dist-info/METADATA"] = metadata.distribution("fms-perf").read_text("METADATA")
    layers = ["system", f"python-{sysconfig.get_python_version()}", _dependency_layer()]
    reference = images._push("fms-perf:test", layers, {}, files, None)
    subprocess.run(["crane", "mutate", reference, "--entrypoint=fms-perf"], check=True, capture_output=True)
    return reference
