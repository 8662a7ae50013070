import os
from pathlib import Path

Path("out/model.bin").chmod(0o600)
os.utime("out/checkpoint-10/weights", (0, 0))
Path("out/best.bin").unlink(missing_ok=True)
os.link("out/checkpoint-20/weights", "out/best.bin")
Path("out/best.bin").write_text("through a hard link")
