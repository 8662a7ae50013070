"""Test images, put together from the layers that `prepare` cached."""

import hashlib
import io
import json
import os
import platform
import subprocess
import sysconfig
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

OCI = "application/vnd.oci.image"
STANDIN = Path(__file__).parents[1] / "standin_trainer"
USER_SITE = "/home/tuning/.local/lib/python3.11/site-packages"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def archive(files):
    """A layer of {path in the image: text, bytes, or a Path to a file or folder}."""

    def public(entry):
        entry.uid = entry.gid = 0
        entry.mode |= 0o555 if entry.isdir() else 0o444
        return entry

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as tar:
        for path, content in files.items():
            if isinstance(content, Path):
                tar.add(content, path.lstrip("/"), filter=public)
            else:
                content = content.encode() if isinstance(content, str) else content
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(content), 0o755
                tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


class Images:
    standin_command = ("python", "/app/standin_trainer/train.py")

    def __init__(self, registry):
        self.registry = registry
        self._cache = Path(os.environ["FMS_PERF_LAB_CACHE"])

    def python(self, name="python:1", *, env=None, files=None, created=None):
        """Pushes Python with pip, busybox and the stand-in trainer as REGISTRY/name, and returns that reference.

        Pushing a name again moves the tag. `created` is in seconds since the epoch.
        """
        files = {"/app/standin_trainer": STANDIN, **(files or {})}
        return self.push(name, ["system", f"python-{sysconfig.get_python_version()}"], env or {}, files, created)

    def tuning(self, release, *, tag=None, name=None, files=None):
        """fms-hf-tuning 2.8.2 or 3.0.0 with torch for the CPU, laid out as its Dockerfile does it."""
        app = {"/app/accelerate_launch.py": Path(__file__).with_name("accelerate_launch.py")}
        if source := os.environ.get("FMS_PERF_TEST_LAUNCHER"):
            app = {"/app/accelerate_launch.py": Path(source, "accelerate_launch.py")}
            app["/app/build/utils.py"] = Path(source, "utils.py")
        accounts = {"/etc/passwd": "root:x:0:0::/root:/bin/sh\ntuning:x:1000:0::/home/tuning:/bin/sh\n"}
        env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": USER_SITE, "SET_NUM_PROCESSES_TO_NUM_GPUS": "True"}
        start = {"User": "tuning", "WorkingDir": "/app", "Cmd": ["python", "/app/accelerate_launch.py"]}
        layers = ["system", "torch", "libraries", f"tuning-{release}"]
        name = name or f"fms-hf-tuning:{tag or f'v{release}'}"
        return self.push(name, layers, env, app | accounts | (files or {}), None, start)

    def tuning_wheels(self, release):
        """{(name, version): files} of the packages in which that image differs from the other."""
        with tarfile.open(self._cache / "layers" / f"tuning-{release}") as tar:
            sources = [entry for entry in tar if entry.isfile() and "__pycache__" not in entry.name]
            files = {entry.name.removeprefix(f".{USER_SITE}/"): tar.extractfile(entry).read() for entry in sources}
        wheels = {}
        for name, module in ("fms_hf_tuning", "tuning"), ("peft", "peft"):
            own = {path: data for path, data in files.items() if path.startswith((f"{module}/", f"{name}-"))}
            (version,) = {path.split("-")[1].removesuffix(".dist") for path in own if ".dist-info/" in path}
            wheels[name, version] = own
        return wheels

    def push(self, name, layer_names, env, files, created, start=None):
        """`layer_names` are links in the cache's folder `layers`."""
        reference = f"{self.registry}/{name}"
        with tempfile.TemporaryDirectory() as layout:
            blobs = Path(layout, "blobs", "sha256")
            blobs.mkdir(parents=True)

            def describe(kind, blob):
                return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{blob.name}", "size": blob.stat().st_size}

            def add(kind, data):
                blob = blobs / hashlib.sha256(data).hexdigest()
                blob.write_bytes(data)
                return describe(kind, blob)

            layers = []
            for layer in layer_names:
                cached = (self._cache / "layers" / layer).resolve()
                if not cached.exists():
                    pytest.skip(f"the layer {layer} is missing: run tests/lab/prepare --training")
                (blobs / cached.name).symlink_to(cached)
                layers.append(describe("layer.v1.tar", cached))
            if files:
                layers.append(add("layer.v1.tar", archive(files)))
            env = {"PATH": "/opt/python/bin:/usr/bin:/bin", "OMP_NUM_THREADS": "1", **env}
            config = {
                "os": "linux",
                "architecture": ARCHITECTURE,
                "created": datetime.fromtimestamp(created or 1_700_000_000, UTC).isoformat(),
                "config": {
                    "Env": [f"{key}={value}" for key, value in env.items()],
                    **(start or {"User": "1000", "Cmd": ["python"]}),
                },
                "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
            }
            manifest = {
                "schemaVersion": 2,
                "mediaType": f"{OCI}.manifest.v1+json",
                "config": add("config.v1+json", json.dumps(config).encode()),
                "layers": layers,
            }
            index = {"schemaVersion": 2, "manifests": [add("manifest.v1+json", json.dumps(manifest).encode())]}
            Path(layout, "index.json").write_text(json.dumps(index))
            pushed = subprocess.run(["crane", "push", layout, reference], capture_output=True, text=True)
            assert pushed.returncode == 0, pushed.stderr
        return reference
