"""An overlay's shared libraries replace those behind an RPATH. tests/cluster/test_overlay.py has them in a pod."""

import json
import shlex
import subprocess
import sys
import zipfile

import pytest

from tests import library_wheels
from tests.commands import fms_perf
from tests.entry import Node, script


def test_on_this_machine_the_loaded_libraries_are_among_what_differs(tmp_path):
    library_wheels.make(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "site").replace(next(tmp_path.glob("venv/lib/*/site-packages")))
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = [{json.dumps(str(tmp_path))}]")
    arguments = [
        "./venv",
        "./venv+nvidia-nccl-cu12==2",
        "--command",
        shlex.join(script(tmp_path, library_wheels.TRAINER)),
    ]
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = fms_perf(tmp_path, "compare-images", *arguments, "--max-runs=1", "-o=json", env=env)
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert comparison["environment"] == {
        "nccl": ["2.20.1", "2.20.2"],
        "libnccl": ["nvidia-nccl-cu12 1", "nvidia-nccl-cu12 2"],
    }
    assert "not-imported" not in [finding["kind"] for finding in comparison["findings"]]
    assert sorted("uses 1 2 1" in log.read_text() for log in tmp_path.rglob("*.log")) == [False, True]


@pytest.mark.parametrize(
    ("package", "linking", "uses", "outcome"),
    [
        pytest.param("torch", library_wheels.BESIDE, "2 1 1", "ok", id="a new torch finds the image's"),
        pytest.param(
            "nvidia_nccl", "-Wl,--enable-new-dtags,-rpath,SYSTEM", "1 2 1", "ok", id="the system's, by RUNPATH"
        ),
        pytest.param(
            "nvidia_nccl", "-Wl,--disable-new-dtags,-rpath,SYSTEM", "1 1 1", "not-installed", id="out of reach"
        ),
    ],
)
def test_other_layouts_take_effect_or_fail_the_trial(tmp_path, package, linking, uses, outcome):
    system = f"{tmp_path}/build/nvidia/nccl/lib:{tmp_path}/build/nvidia/cudnn/lib"
    library_wheels.make(tmp_path, linking.replace("SYSTEM", system))
    zipfile.ZipFile(next(tmp_path.glob(f"{package}*-2-*.whl"))).extractall(tmp_path / "overlay")
    env = {"FMS_PERF_OVERLAY": tmp_path / "overlay", "PYTHONPATH": f"{tmp_path}/overlay:{tmp_path}/site"}
    node = Node(tmp_path, {"command": script(tmp_path, library_wheels.TRAINER)}, env=env)
    measured = node.wait()
    assert (measured.outcome, f"uses {uses}" in node.text) == (outcome, True)
    assert measured.environment.libraries["libcudnn"] == (
        "nvidia-cudnn-cu12 1" if package == "torch" else "libcudnn.so.9"
    )
