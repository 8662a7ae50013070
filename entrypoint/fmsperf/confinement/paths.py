"""The paths that a program names, and the caches that it may fill. Protection never depends on knowing them."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_WORD = re.compile(r"[\w./~@+-]{1,300}")
_NAMES_A_CACHE = re.compile("_CACHE(_DIR|_PATH)?$|^(HF|TORCH)_HOME$|^TORCH_EXTENSIONS_DIR$")
_LARGEST_SCRIPT = 2**18
_MOST_WORDS = 5000


def named(texts: Iterable[str]) -> list[Path]:
    """The working folder, and the words of these texts and of the scripts and configs that they name, as real paths."""
    words = dict.fromkeys([".", *(word for text in texts for word in _WORD.findall(text))])
    for word in list(words)[:_MOST_WORDS]:
        with suppress(OSError, ValueError):
            if Path(word).is_file() and Path(word).stat().st_size < _LARGEST_SCRIPT:
                words.update((inner, None) for inner in _WORD.findall(Path(word).read_text()) if "/" in inner)
    real = (os.path.realpath(os.path.expanduser(word)) for word in list(words)[:_MOST_WORDS])  # noqa: PTH111
    return list(map(Path, dict.fromkeys(real)))


def caches() -> list[Path]:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    given = [value for name, value in os.environ.items() if _NAMES_A_CACHE.search(name)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    usual = [
        home / ".triton",
        home / ".nv",
        *(cache / name for name in ("huggingface", "torch", "torch_extensions", "pip")),
    ]
    usual.append(Path(tempfile.gettempdir(), f"torchinductor_{os.environ.get('USER') or home.name}"))
    folders = [path.resolve() for path in (*map(Path, given), *usual) if path.is_absolute()]
    return [folder for folder in folders if not Path.cwd().is_relative_to(folder)]


def add_new(written: Path, real: Path) -> None:
    """Moves to `real` what it lacks. Nothing there is replaced or removed."""
    with suppress(OSError):
        if written.is_char_device() or not os.path.lexists(written):  # The first is an overlay's mark of a removal.
            return
        if not os.path.lexists(real):
            real.parent.mkdir(parents=True, exist_ok=True)
            arriving = real.with_name(f".{real.name}.{os.getpid()}")  # Another trial may be looking for it.
            shutil.move(written, arriving)
            arriving.rename(real)
        elif written.is_dir() and not written.is_symlink():
            for entry in list(written.iterdir()):
                add_new(entry, real / entry.name)


def replace_by_copy(file: Path, empty: bool) -> None:
    copy = file.with_name(f".{os.urandom(8).hex()}")
    copy.touch(file.stat().st_mode) if empty else shutil.copy2(file, copy)
    copy.replace(file)
