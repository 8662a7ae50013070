import shutil
from pathlib import Path

Path("out/tmp-checkpoint-30").mkdir(exist_ok=True)
Path("out/tmp-checkpoint-30/weights").write_text("30")
shutil.rmtree("out/checkpoint-30", ignore_errors=True)
Path("out/tmp-checkpoint-30").rename("out/checkpoint-30")
for old in sorted(Path("out").glob("checkpoint-*"))[:-1]:
    shutil.rmtree(old)
Path("out/latest").unlink()
Path("out/latest").symlink_to("checkpoint-30")
assert Path("out/latest/weights").read_text() == "30"
