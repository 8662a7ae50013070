import shutil
from pathlib import Path

shutil.rmtree("out")
Path("out").mkdir()
assert not list(Path("out").iterdir())
