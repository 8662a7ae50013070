"""The GPU, Python, CUDA and driver that a log or a version block names."""

import re

from fms_perf.trial import Environment

_GPU = re.compile(
    r"(?:NVIDIA|Tesla|Quadro|GeForce|AMD) (?:(?:GeForce|RTX|GTX|Tesla|Instinct|TITAN|Radeon|PRO) )*"
    r"[A-Z]{0,3}\d{1,4}[A-Za-z]{0,2}(?:-\w+)*(?: (?:\d+ ?GB|HBM\w*|PCIe|NVL|SXM\d?|Ti|SUPER|Ada))*\b"
)
# Where a name stands bare, as in `GPU: A100`.
_BARE_GPU = re.compile(
    r"(?i:\bGPU(?: ?\d| type| name| model)?) ?[:=] ?"
    r"((?:RTX ?)?[A-Z]{0,2}\d{1,4}[A-Z]?(?<=\w\w)(?<!\d[GM])(?:-\w+)*)\s*$"
)
_VERSIONS = {
    "python": re.compile(r"Python version: (\d[\w.]*)"),
    "cuda": re.compile(
        r"(?:CUDA (?:used to build PyTorch|runtime version|Toolkit):|torch cuda version \.+) (\d[\d.]*\d)"
    ),
    "driver": re.compile(r"river [vV]ersion: (\d[\d.]*\d)"),
    "nccl": re.compile(r"NCCL version (\d[\d.]*\d)"),
}


def gpu_in(line: str) -> str | None:
    if named := _GPU.search(line):
        return named[0]
    bare = _BARE_GPU.search(line)
    return bare[1] if bare and bare[1][0].isalpha() else None


def find(text: str) -> Environment:
    """Training text may name a GPU too, so only a short line about hardware counts."""
    known = {name: version[1] for name, pattern in _VERSIONS.items() if (version := pattern.search(text))}
    for line in text.split("\n"):
        if len(line) < 300 and ("GPU" in line or "NVIDIA" in line or "Tesla" in line or "gpu" in line or "AMD" in line):
            about_hardware = re.search(r"(?i)gpu|cuda|device|^\W*\d+ +(?:NVIDIA|Tesla)", line) and "{" not in line
            if about_hardware and (gpu := gpu_in(line)):
                return Environment.model_validate(known | {"gpu": gpu})
    return Environment.model_validate(known)


def same_gpu(one: str, other: str) -> bool:
    """Tools leave out the maker, or cut the name short: `A100-SXM` may be `NVIDIA A100-SXM4-80GB`, but `A10` is not."""
    short, long = sorted(
        (re.findall(r"(?!nvidia|tesla|geforce|amd)\b\w+", name.casefold()) for name in (one, other)), key=len
    )
    return short[:1] == long[:1] and all(a.startswith(b) or b.startswith(a) for a, b in zip(short, long, strict=False))
