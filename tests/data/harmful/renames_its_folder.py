from pathlib import Path

backup = Path(f"out.{len(list(Path().glob('out.*')))}")
Path("out").rename(backup)
Path("out").mkdir()
assert Path("out.0/checkpoint-10/weights").stat().st_size == 100_000
