"""An overlay's shared library, in a pod."""

import json

from tests import library_wheels


def test_nccl_is_replaced_behind_torchs_rpath_although_torch_pins_it(namespace, images, tmp_path):
    (index := tmp_path / "index").mkdir()
    library_wheels.make(index)
    env = {"PYTHONPATH": "/index/site", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "/index"}
    image = images.python("linked:1", env=env, files={"/index": index, "/app/train.py": library_wheels.TRAINER})
    sides = image, f"{image}+accelerate==2,nvidia-nccl-cu12==2"
    done = namespace.fms_perf("compare-images", *sides, "--command=python /app/train.py", "--max-runs=1", "-o=json")
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert comparison["environment"]["libnccl"] == ["nvidia-nccl-cu12 1", "nvidia-nccl-cu12 2"], done.stderr
    assert sorted("uses 1 2 1" in log.read_text() for log in namespace.results.rglob("*.log")) == [False, True]
