"""How fast `fms-perf parse` reads very large logs, against a bare Python line count, and in how much memory.

    python benchmarks/parse_speed.py [--megabytes 1000] [KIND ...]

It writes each log to a temporary folder and deletes it afterwards. The line count is `sum(1 for _ in open(path))`.
Both run as processes of their own, on a file in the page cache.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

SUMMARY = "{'train_runtime': 829.2865, 'train_samples_per_second': 62.707, 'train_loss': 2.28, 'epoch': 1.0}\n"
COUNT = "import sys; print(sum(1 for _ in open(sys.argv[1], encoding='utf-8')))"
STEP, COUNTER = "@STEP@", "@COUNTER@"


def record(chance: random.Random) -> str:
    return (
        f"{{'loss': {chance.uniform(1, 2):.4f}, 'grad_norm': {chance.uniform(0, 3)}, "
        f"'learning_rate': {chance.uniform(0, 2e-5)}, 'epoch': {STEP}}}\n"
    )


def dense(chance: random.Random) -> Iterator[str]:
    """Nothing but training records."""
    yield record(chance)


def bars(chance: random.Random) -> Iterator[str]:
    """A record on every step, between redrawn progress bars."""
    bar = f"\r 41%|████      | {chance.randrange(10**6)}/9000000 [1:02:{chance.randrange(10, 60)}<9:10:11,  4.20it/s]"
    yield f"{bar}\r{' ' * 60}\r{record(chance)}{bar}"


def chatty(chance: random.Random) -> Iterator[str]:
    """`kubectl logs --timestamps` of a job with NCCL_DEBUG=INFO, warnings, colours and samples of its data."""
    stamp = f"2025-04-22T19:{chance.randrange(10, 60)}:43.{chance.randrange(10**9):09}Z "
    for rank in range(16):
        yield (
            f"{stamp}sft-master-0:77:{rank} [{rank % 8}] NCCL INFO AllReduce: opCount {chance.randrange(10**5):x} "
            f"sendbuff 0x7f{chance.randrange(2**40):x} count 27264000 datatype 9 op 0 root 0 [nranks=16]\n"
        )
    yield f"{stamp}[rank3]:[W422 19:41:43 socket.cpp:752] [c10d] The client socket failed (errno: 97), no error.\n"
    yield f"{stamp}\x1b[33m[WARNING] [stage3.py:2139:step] 3 pytorch allocator cache flushes since last step.\x1b[0m\n"
    yield f"{stamp}Sample 412: {{'input': 'Is x == 2 a RuntimeError: CUDA out of memory?', 'output': 'No.'}}\n"
    yield stamp + record(chance)


def megatron(chance: random.Random) -> Iterator[str]:
    """An iteration line and its timers on every step."""
    yield (
        f"[default7]: iteration {chance.randrange(10**6):8}/ 1000000 | consumed samples: {STEP} | elapsed time per "
        f"iteration (ms): {chance.uniform(3100, 3300):.1f} | learning rate: 6.000E-06 | global batch size:   256 | "
        f"lm loss: {chance.uniform(2, 3):.6E} | loss scale: 16384.0 | grad norm: 1.207 | num zeros: 0.0 | number of "
        "skipped iterations:   0 | number of nan iterations:   0 |\n"
    )
    yield "[default7]:time (ms) | forward-compute: 3795.61 | backward-compute: 7843.42 | optimizer: 88.14\n"


def cri(chance: random.Random) -> Iterator[str]:
    """A node's own file of a container: records on one stream, and on the other a bar that is split at 16 KB."""
    stamp = "2025-06-18T02:31:45.000167582Z"
    yield from (f"{stamp} stdout F {record(chance)}" for _ in range(200))
    yield f"{stamp} stderr P " + "\r 41%|####      | 41000/100000 [1:02:10<9:10:11,  4.20it/s]" * 270 + "\n"


def instructlab(chance: random.Random) -> Iterator[str]:
    step = {"epoch": 0, "step": chance.randrange(10**6), "rank": 0, "overall_throughput": chance.uniform(9, 10)}
    step |= {"lr": 2e-5, "cuda_mem_allocated": chance.uniform(20, 21), "cuda_malloc_retries": 0, "batch_size": 128}
    step |= {"num_loss_counted_tokens": 9000, "avg_loss": chance.uniform(1, 2), "gradnorm": chance.random()}
    yield json.dumps(step | {"timestamp": STEP}) + "\n"


def probe(chance: random.Random) -> Iterator[str]:
    """The probe's records of eight ranks, in a run to its end."""
    for rank in range(8):
        step = {"kind": "step", "rank": rank, "step": COUNTER, "seconds": chance.random(), "ended": 1.8e9}
        step |= {"compute_seconds": chance.random(), "padded_tokens": 4096, "tokens": 3977, "loss": chance.random()}
        step |= {"host_memory": 2**32, "gpu_memory": 2**35, "shapes": [3], "sections": [0.0123] * 5}
        yield "@fms-perf " + json.dumps(step, separators=(",", ":")).replace(f'"{COUNTER}"', COUNTER) + "\n"


def one_line(chance: random.Random) -> Iterator[str]:
    """A tenth of the size, without a single line end."""
    yield chance.choice(["{'loss': ", "Error: ", "x" * 50, " iteration 1/ ", "a==1", "[rank0]:", "\x1b[", "{", "'"])


KINDS = {kind.__name__: kind for kind in (dense, bars, chatty, cri, megatron, instructlab, probe, one_line)}


def write(path: Path, kind: str, size: int) -> None:
    """Repeats one megabyte, with another number in each copy so that no two records are the same."""
    chance, lines, length = random.Random(0), [], 0
    while length < 10**6:
        lines.append("".join(KINDS[kind](chance)))
        length += len(lines[-1])
    megabyte = "".join(lines).encode()
    with path.open("wb") as file:
        for rank in range(8 * (kind == "probe")):
            begin = {"kind": "begin", "rank": rank, "world": 8, "device": "cuda", "time": 1.8e9, "planned_steps": None}
            file.write(f"@fms-perf {json.dumps(begin | {'phases': {}})}\n".encode())
        steps = itertools.count(8)
        while file.tell() < size:
            copy = megabyte.replace(STEP.encode(), b"%.4f" % (file.tell() / size))
            file.write(re.sub(COUNTER.encode(), lambda _: b"%d" % (next(steps) // 8), copy))
        file.write(SUMMARY.encode())


def measure(command: list[str]) -> tuple[float, float, float, bytes]:
    """Wall time, CPU time, peak megabytes and output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "large.log"
            write(path, kind, arguments.megabytes * 10**6 // (10 if kind == "one_line" else 1))
            bare, bare_cpu, _, _ = measure([sys.executable, "-c", COUNT, str(path)])
            wall, cpu, peak, output = measure([sys.executable, "-m", "fms_perf", "parse", str(path), "-o", "json"])
            (run,) = json.loads(output)
            print(
                f"{kind:9} {path.stat().st_size / 1e6:5.0f} MB: {wall:5.2f} s against {bare:.2f} s, {wall / bare:.1f}x "
                f"(CPU {cpu:.2f} s, {cpu / bare_cpu:.1f}x); {peak:.0f} MB; {run['steps']:,} records"
            )


if __name__ == "__main__":
    main()
