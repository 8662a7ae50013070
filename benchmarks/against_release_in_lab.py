"""Device seconds to a verdict through PyTorchJobs, side by side with another installation of fms-perf.

    tests/lab/with-cluster .venv/bin/python -m benchmarks.against_release_in_lab OTHER/.venv/bin/python images|overlays

fms-hf-tuning 2.8.2 trains, with default settings. A planted package slows the candidate, from its image or as an
overlay. Set FMS_PERF_TEST_LAUNCHER for the real launcher: the lab's own starts faster.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import side_by_side
from tests.lab import packages
from tests.lab.cluster import Lab, Namespace, kubectl, wait_until
from tests.lab.images import USER_SITE, Images

PLUGIN = """
import time

def load():
    from torch.optim.optimizer import register_optimizer_step_post_hook
    register_optimizer_step_post_hook(compute_on)

last = []

def compute_on(*_):
    end = time.thread_time() + {share} * (time.thread_time() - last.pop()) if last else 0
    while time.thread_time() < end:
        pass
    last.append(time.thread_time())
"""
SHARES = [0, *side_by_side.SLOWDOWNS.values()]
"""By the version of the planted package. The baseline has 0."""


def planted(version):
    files = {"planted.py": PLUGIN.format(share=SHARES[version])}
    files["{info}/entry_points.txt"] = "[torch.backends]\nplanted = planted:load\n"
    return packages.distribution("planted", version, files)


def variant(images, kind, version):
    if kind == "overlays":
        return f"{images.tuning('2.8.2')}+planted=={version}"
    files = {f"{USER_SITE}/{path}": text for path, text in planted(version).items()}
    return images.tuning("2.8.2", tag=f"planted-{version}", files=files)


def main():
    parser = side_by_side.parser(__doc__)
    parser.add_argument("kind", choices=["images", "overlays"])
    options = parser.parse_args()
    images = Images(os.environ["FMS_PERF_TEST_REGISTRY"])
    variants = [variant(images, options.kind, version) for version in range(len(SHARES))]
    wheels = {("planted", version): planted(version) for version in range(len(SHARES))}
    kubectl("create", "namespace", options.kind)
    with tempfile.TemporaryDirectory() as folder, packages.index(Lab.address, Path(folder, "index"), wheels) as index:
        namespace = Namespace(options.kind, 1000, Path(folder))
        wait_until(lambda: namespace.kubectl("get", "serviceaccount", "default", check=False).returncode == 0)

        def compare(python, slowdown):
            sides = variants[0], variants[SHARES.index(slowdown, 1)]
            command = [python, "-m", "fms_perf", "compare-images", *sides, *index, "--backend=pytorchjob", "-o=json"]
            env = os.environ | {"KUBECONFIG": str(namespace.kubeconfig)}
            return side_by_side.result_of(subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True))

        side_by_side.measure(compare, options)


if __name__ == "__main__":
    main()
