"""More kinds of evidence: other trainers' lines, pods' statuses, and what must not be taken for either."""

import ast
import json
import re

import pytest

from fms_perf.cli.app import execute
from tests.evidence import check_files
from tests.other_words import accelerate_env, bar, clock, compare, lines, parse, record, summary

TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n    go()\n'
OLD_DRIVER = (
    "/opt/torch/cuda/__init__.py:129: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old "
    "(found version 11040). Please update your GPU driver\n  return torch._C._cuda_getDeviceCount() > 0\n"
)
STEP_LINES = {
    "nemo": "Training epoch 0, iteration {n}/40 | lr: 3e-05 | global_batch_size: 8 | global_step: {n} | "
    "reduced_train_loss: 1.2 | train_step_timing in s: {s} | val_loss: 4.1",
    "nanogpt": "iter {n}: loss 2.4511, time {ms}ms, mfu 31.20%",
    "llm.c": "step {n:4}/40 | loss 3.301 (+0.12z)| norm 0.41 | lr 6.0e-04 | {ms} ms/step | 41.2% bf16 MFU",
    "mmengine": "03/02 10:00:11 - mmengine - INFO - Iter(train) [{n:3}/40]  lr: 2.0e-05  eta: 0:10:01  time: {s}  "
    "data_time: 0.0102  memory: 11230  loss: 1.4012",
    "verl": "(TaskRunner pid=71) step:{n} - actor/pg_loss:0.01 - timing_s/gen:0.1 - timing_s/step:{s} - perf/mfu:0.3",
    "brackets": "Epoch [1/1], Step [{n}/40], Loss: 0.8812, Time: {s}s",
    "rate": "[train] global_step={n} loss=1.52 lr=1e-4 {per_second} it/s",
    "clock": "2026-03-02 23:59:59,000 INFO step {n} loss 1.52 elapsed {elapsed:.1f}s",
    "stamps": "2026-03-02T10:{minute:02}:{second:06.3f}Z Training Epoch: 1 Training Iteration: {n}  step_loss : 0.69",
    "hyphens": "2026-04-01 14:06:36 | INFO | step {n:08}/00000040 | step-time {s} sec | cross-entropy-loss 2.66 | "
    "load-balance-loss 0.0018 | gradient-norm 20.2 | peak-gpu-memory 63.65 GB",
    "seconds": "completed step: {n}, seconds: {s}, TFLOP/s/device: 134.9, total_weights: 196608, loss: 10.374",
    "since the last line": "step {n} | loss 1.9 | elapsed: {s}s",
    "mlx": "Iter {n}: Train loss 2.101, Learning Rate 1.000e-05, It/sec {per_second}, Tokens 981, Peak mem 4 GB",
}


def steps_of(template, last=40):
    def log(pace):
        def line(n):
            minute, second = divmod(n * pace, 60)
            times = {"s": f"{pace:.4f}", "ms": f"{pace * 1000:.2f}", "per_second": f"{1 / pace:.3f}"}
            return template.format(n=n, elapsed=n * pace, minute=int(minute), second=second, **times)

        return "config: max_steps=40, batch: 8, timeout: 30s\n" + lines(line, range(2, last + 1, 2))

    return log


def megatron(step):
    fields = (
        "lm loss: 2.5E+00 | loss scale: 4096.0 | grad norm: 0.8" if step < 6 else "loss scale: 1.0 | grad norm: nan"
    )
    return (
        f" iteration {step}/ 9 | elapsed time per iteration (ms): 900.1 | global batch size: 8 | {fields} | "
        "number of skipped iterations: 1 | number of nan iterations: 0 |"
    )


def titan(rates):
    def line(n, rate):
        train = f"[rank{{}}]:[titan] 2026-03-02 10:00:11,204 - root - INFO - step: {n}  loss: 7.1  tps: {rate:,}\n"
        return train.format(0) + train.format(1) + f"[rank0]:[titan] - INFO - validate step: {n}  loss: 9  tps: 99,999"

    return "".join(
        lines(lambda n, rate=rate: line(n, rate), range(10, 60, 10), "Training completed\n") for rate in rates
    )


def resumed_without_a_bar(start):
    losses = [round(1.6 - n / 400, 4) for n in range(start + 20, 201, 20)]
    steps = "".join(record(n) for n in range(start + 20, 201, 20))
    return steps + summary((200 - start) * (3.0 if start else 2.0), loss=sum(losses) / 10)


def resumed_from_a_full_state(loss):
    return "".join(record(n) for n in range(20, 201, 20)) + summary(400.0 if loss > 1 else 240.0, loss=loss)


def saved_state(start):
    history = [{"epoch": n / 200, "loss": 1.5 - n / 1000, "step": n} for n in range(20, 201, 20)]
    loss = sum(entry["loss"] for entry in history if entry["step"] > start) / 10
    history.append(ast.literal_eval(summary((200 - start) * (2.4 if start else 2), loss=loss, step=200)))
    return json.dumps({"global_step": 200, "log_history": history, "max_steps": 200}, indent=2)


def appended_to(resumed):
    """A file of records that a resumed run went on writing, with its clock started anew."""

    def line(n):
        seconds = 3 * (n - 100) if resumed and n > 100 else 2 * n
        return json.dumps({"current_steps": n, "total_steps": 200, "loss": 1.4, "elapsed_time": "0:" + clock(seconds)})

    return lines(line, range(20, 201, 20))


def share_of_memory(size):
    line = (
        "02:40:52 SUCCESS Step {} | Time: 0.35s | Loss: 12.2 | Throughput: 4175 tokens/s | Peak Mem.: {}/23.7 GiB (9%)"
    )
    return lines(lambda n: line.format(n, size), range(8), "SFT trainer finished!")


def table(text, before, after, suffix="csv", **expected):
    return compare(text.format, before, after, suffix, **expected)


CASES = {
    **{name: compare(steps_of(line), 1.6, 2.0, step_time_s=[1.6, 2.0]) for name, line in STEP_LINES.items()},
    "the same twice": compare(steps_of(STEP_LINES["nemo"]), 1.6, 1.6, exit=0),
    "ranks, validation and three runs": compare(
        titan, [6400, 6420, 6390], [5900, 5930, 5910], change={"tokens_per_second": -0.076}
    ),
    "a rate against a time": compare(lambda text: text, titan([6400]), steps_of(STEP_LINES["nemo"])(1), exit=4),
    "resumed without a bar": compare(resumed_without_a_bar, 0, 120, step_time_s=[2, 3]),
    "resumed, in the saved state": compare(saved_state, 0, 40, "json", step_time_s=[2, 2.4]),
    "versions alone": parse(accelerate_env("1.1.0"), outcome="ok", packages={"torch": "2.5.1+cu121"}),
    "versions, and a start that was cut off": parse(
        accelerate_env("1.1.0") + "INFO: loading shard\n" * 8, outcome="incomplete"
    ),
    "resumed, with a new clock": compare(appended_to, False, True, "jsonl", step_time_s=[2, 3]),
    "resumed, with a new clock and a summary": compare(
        lambda side: appended_to(side[0]) + summary(side[1]), (False, 400.0), (True, 300.0), step_time_s=[2, 3]
    ),
    "a share of the memory": compare(share_of_memory, 5.0, 7.5, change={"gpu_memory": 0.5, "step_time": 0}),
    "resumed at an unknown step": compare(resumed_from_a_full_state, 1.33, 0.5, exit=4),
    "the end of a log is not a resumed run": compare(
        lambda first: "".join(bar(n, 200, 2 * n, 2) + record(n) for n in range(first, 201, 20)) + summary(400.0),
        20,
        140,
        exit=0,
        step_time_s=[2, 2],
    ),
    "a run that slows down is not a resumed one": parse(
        "".join(bar(n, 200, n + max(0, n - 100) * 3, 4) for n in range(1, 201, 1)) + "\n" + summary(500.0),
        outcome="ok",
        step_time_s=2.5,
    ),
    "each rank's summary is one run": compare(
        lambda time: record(200) + "".join(summary(time + rank / 5) for rank in range(4)), 100, 107, exit=0
    ),
    "memory on one side only": compare(
        lambda line: record(200) + summary(100.0) + line,
        "",
        "Peak GPU memory: 70 GiB\n",
        exit=0,
        not_judged=["gpu_memory"],
    ),
    "reserved is set against reserved": compare(
        lambda line: record(200) + summary(100.0) + line,
        "Max CUDA memory allocated was 15 GB\nMax CUDA memory reserved was 20 GB\n",
        "Peak reserved memory = 20000 MB.\n",
        exit=0,
        change={"gpu_memory": 0},
    ),
    "one GPU in two spellings": compare(
        lambda name: f"{name}\n{summary(100.0)}", "GPU: A100", "|   0  NVIDIA A100-SXM...  On |", exit=0
    ),
    "A10 is not A100": compare(lambda name: f"GPU 0: NVIDIA {name}\n{summary(100.0)}", "A10", "A100", exit=4),
    "a vanished loss": parse(lines(megatron, range(1, 10)), outcome="diverged"),
    "one overflow": parse(lines(megatron, range(1, 7)), outcome="incomplete"),
    "image pull": parse(
        "    State:          Waiting\n      Reason:       ImagePullBackOff\nEvents:\n"
        "  Warning  FailedScheduling  9m  default-scheduler  0/3 nodes are available\n",
        outcome="image-not-pulled",
    ),
    "image pull in the events": parse(
        "LAST SEEN   TYPE      REASON   OBJECT   MESSAGE\n"
        '2m          Warning   Failed   pod/t-0   Failed to pull image "a/b:c"\n',
        outcome="image-not-pulled",
    ),
    "image pull from oc logs": parse(
        'Error from server (BadRequest): container "pytorch" in pod "t-0" is waiting to start: trying and failing to '
        "pull image\n",
        outcome="image-not-pulled",
    ),
    "evicted": parse(
        "Status:   Failed\nReason:   Evicted\nMessage:  The node was low on resource\n", outcome="evicted"
    ),
    "status as JSON": parse('{\n  "terminated": {\n    "reason": "OOMKilled"\n  }\n}\n', outcome="host-oom"),
    "old driver": parse(
        OLD_DRIVER + TRACEBACK + "ValueError: Your setup doesn't support bf16/gpu.\n",
        outcome="dependency",
        advice="driver",
    ),
    "old driver, and it trained on the CPU": parse(OLD_DRIVER + record(200) + summary(9.0), outcome="ok"),
    "old driver at the container's start": parse(
        "  Warning  Failed  3s  kubelet  Error: failed to create containerd task: nvidia-container-cli: requirement "
        "error: unsatisfied condition: cuda>=12.6, please update your driver\n",
        outcome="dependency",
        advice="driver",
    ),
    "no headers for Triton": parse(
        "/tmp/x/main.c:5:10: fatal error: Python.h: No such file or directory\n"
        + TRACEBACK
        + "subprocess.CalledProcessError: Command '['/usr/bin/gcc', 'main.c']' returned non-zero exit status 1.\n",
        outcome="dependency",
        advice="headers",
    ),
    "no gcc": parse(
        TRACEBACK + "FileNotFoundError: [Errno 2] No such file or directory: 'gcc'\n", outcome="dependency"
    ),
    "UTF-16": parse((record(200) + summary(400.0)).encode("utf-16"), outcome="ok", step_time_s=2),
    "a coloured table": table("|model|tokens/s|\n|-|-|\n\x1b[31m|a|{}|\x1b[0m\n", 9, 6, "md", change={"a": -0.333}),
    "an unknown column": table("model,memory,score\na,5,{}\n", 6100, 4300, exit=4),
    "a speed without a unit": table("model,speed,memory\na,{},5\n", 3.1, 4.6, exit=4),
    "an unknown table": table(
        "|model|tokens/s|\n|-|-|\n|a|9|\n\n|model|score|\n|-|-|\n|a|{}|\n", 0.9, 0.2, "md", exit=4
    ),
    "settings and dates are understood": table(
        "model,tokens/s,lr,when,commit,torch\na,9,{}\n",
        "1e-4,2026-01-02,1a2b3c4,2.3",
        "2e-4,2026-02-02,9f8e7d6,2.4",
        exit=0,
    ),
    "a load time does not hide the speed": table("model,load time,it/s\na,9,{}\n", 2.0, 1.0),
    "the same headings twice": table(
        "## A100\n|model|s/it|\n|-|-|\n|a|2|\n## H100\n|model|s/it|\n|-|-|\n|a|{}|\n",
        1,
        1.15,
        "md",
        change={"H100": 0.15},
    ),
    "a table that is gone": table(
        "|model|s/it|\n|-|-|\n|a|2|\n\n{}",
        "|model|VRAM|\n|-|-|\n|a|2|\n",
        "",
        "md",
        exit=2,
        message="no table to compare",
    ),
    "timestamps are not times": table("model,time,tokens/s\na,{},9\n", 1767000012, 1999000012, exit=0),
    "a spread": table("model,step time\na,{} \u00b1 0.1 s\n", 2.0, 3.0, change={"a": 0.5}),
    "a loss near zero": table("model,tokens/s,loss\na,9,{}\n", 1.9e-05, 3.4e-05, exit=0),
    "a figure that is gone": table("model,tokens/s,memory\na,9,{}\nb,9,5\n", 5, "#REF!", exit=4),
    "free memory": table("model,tokens/s,Free memory (GB)\na,9,{}\n", 40, 2, exit=4),
    "memory under two names": table("model,tokens/s,{}\na,9,5\n", "VRAM", "peak mem", exit=2, message="of memory"),
    "an epoch's time": table("model,Speed (s/epoch)\na,{}\n", 100, 150),
    "no-break spaces": parse(titan([6400]).replace(" ", "\u00a0"), outcome="ok", steps=5),
    "whole numbers with a point": parse(
        re.sub(r"(steps\": \d+)", r"\1.0", appended_to(resumed=False)), outcome="ok", step_time_s=2
    ),
    "other work": table("model,throughput\na,{}\n", "9 tok/s", "9 samples/s", exit=2, message="cannot be converted"),
    "other speeds": table("model,memory,{}\na,5,9\n", "tokens/s", "samples/s", exit=2, message="column of speed"),
    "an unknown suffix": table("model,throughput,mem\na,{},5\n", "9 blorps", "4 blorps", exit=2, message="9 blorps"),
}


@pytest.mark.parametrize("case", CASES)
def test_evidence(case, tmp_path, capsys):
    check_files(tmp_path, capsys, *CASES[case])


@pytest.mark.parametrize("output", ["table", "json", "markdown", "csv", "junit", "html"])
def test_a_column_that_is_not_understood_is_named_in_every_format(output, tmp_path, capsys):
    paths = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for path, score in zip(paths, (6100, 4300), strict=True):
        path.write_text(f"model,memory,goodput\na,5,{score}\n")

    assert execute(["compare", *map(str, paths), "-o", output]) == 4
    assert "goodput went from 6100 to 4300" in capsys.readouterr().out
