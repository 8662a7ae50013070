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
from functools import cache
from pathlib import Path

import pytest

OCI = "application/vnd.oci.image"
STANDIN = Path(__file__).parents[1] / "standin_trainer"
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

    @cache  # noqa: B019 - one instance serves the whole session
    def training(self, transformers):
        """An image with torch for the CPU, accelerate, and transformers 4.37.2 or 4.38.2."""
        return self.push(f"training:{transformers}", ["system", "torch", f"transformers-{transformers}"], {}, {}, None)

    def push(self, name, layer_names, env, files, created):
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
                "config": {"User": "1000", "Env": [f"{key}={value}" for key, value in env.items()], "Cmd": ["python"]},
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
