"""How long `fms-perf compare` takes on two tables of 100,000 rows, in each output format.

    python benchmarks/table_speed.py [ROWS]

The tables have the columns of fms-acceleration's reference files, with the rows in another order.
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

from parse_speed import measure

HEADER = (
    "epoch,framework_config,gradient_accumulation_steps,mem_nvidia_mem_reserved,model_name_or_path,num_gpus,"
    "per_device_train_batch_size,torch_dtype,train_loss,train_runtime,train_samples_per_second,train_steps_per_second,"
    "train_tokens_per_second"
)


def write(path: Path, count: int, seed: int) -> None:
    chance = random.Random(seed)
    rows = []
    for index in range(count):
        speed = chance.gauss(1, 0.03)
        settings = [
            f"config-{index % 50}",
            16,
            round(chance.gauss(40000, 300)),
            f"org/model-{index // 200}",
            1 + index // 50 % 4,
        ]
        figures = [
            chance.gauss(1, 0.005),
            *(round(value, 3) for value in (500 / speed, 25 * speed, speed / 5, 4000 * speed)),
        ]
        rows.append([0.25, *settings, 8, "bfloat16", *(figures if chance.random() > 0.01 else [""] * 5)])
    chance.shuffle(rows)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([HEADER.split(","), *rows])


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / "before.csv", Path(folder) / "after.csv"]
        for seed, path in enumerate(paths):
            write(path, count, seed)
        for output in "table", "json", "markdown", "csv":
            wall, cpu, peak, text = measure(
                [sys.executable, "-m", "fms_perf", "compare", *map(str, paths), "-o", output]
            )
            print(f"{count:,} rows, -o {output:8}: {wall:.2f} s (CPU {cpu:.2f} s), {peak:.0f} MB; {len(text):,} bytes")


if __name__ == "__main__":
    main()
