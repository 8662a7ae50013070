"""Wheels with real shared libraries, linked as torch links NCCL and cuDNN."""

import shutil
import subprocess
import sys
import zipfile

import pytest

NCCL, CUDNN = "nvidia/nccl/lib/libnccl.so.2", "nvidia/cudnn/lib/libcudnn.so.9"
BESIDE = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cudnn/lib"
TORCH = """
import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib", "libtorch.so"))
"""
TRAINER = """
import types, torch, nvidia.nccl, nvidia.cudnn
from fmsperf import channel, protocol
from fmsperf.system import environment
print("uses", torch.library.release(), torch.library.nccl(), torch.library.cudnn())
channel.emit(protocol.Environment(environment.of_training(types.SimpleNamespace(type="cpu"))))
print({"train_runtime": 1, "train_loss": 1})
"""


def compiled(file, source, *options):
    file.parent.mkdir(parents=True, exist_ok=True)
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", file, f"-Wl,-soname,{file.name}", *options]
    subprocess.run(build, input=source, text=True, check=True)
    return file.read_bytes()


def wheel(folder, name, version, files, *needs):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(metadata),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{stem}.dist-info/RECORD"])
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)


def make(folder, linking=BESIDE):
    """Fills the folder with two releases of each wheel, and its `site` with the first."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    for version in 2, 1:
        sources = {
            NCCL: f"int ncclGetVersion(int *code) {{ *code = 22000 + {version}; return 0; }}",
            CUDNN: f"int cudnnGetVersion(void) {{ return {version}; }}",
        }
        for file, source in sources.items():
            part = file.split("/")[1]
            files = {"nvidia/__init__.py": "", f"nvidia/{part}/__init__.py": ""}
            wheel(folder, f"nvidia-{part}-cu12", version, files | {file: compiled(folder / "build" / file, source)})
        source = f"""int ncclGetVersion(int *), cudnnGetVersion(void);
            int release(void) {{ return {version}; }}
            int nccl(void) {{ int code; ncclGetVersion(&code); return code % 100; }}
            int cudnn(void) {{ return cudnnGetVersion(); }}"""
        needed = [folder / "build" / file for file in sources]
        library = compiled(folder / "build/libtorch.so", source, *needed, linking)
        files = {"torch/__init__.py": TORCH, "torch/lib/libtorch.so": library}
        wheel(folder, "torch", version, files, "nvidia-nccl-cu12==1", "nvidia-cudnn-cu12==1")
        wheel(folder, "accelerate", version, {"accelerate.py": ""}, "torch")
    for old in folder.glob("*-1-*.whl"):
        zipfile.ZipFile(old).extractall(folder / "site")
