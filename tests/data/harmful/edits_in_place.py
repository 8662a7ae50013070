import mmap
import os
from pathlib import Path

with Path("out/model.bin").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[:3] = b"new"
assert Path("out/model.bin").read_bytes()[:4] == b"newm"
os.truncate("out/latest/weights", 5)
with Path("train.log").open("a") as log:
    log.write("more\n")
