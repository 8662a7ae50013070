from pathlib import Path

Path("out/model.bin").write_bytes(b"new")
Path("out/config.json").write_text("{}")
assert Path("out/model.bin").read_bytes() == b"new"
