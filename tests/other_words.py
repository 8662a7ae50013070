"""For each case in tests/data/field, the same kind of evidence as another tool or person would write it."""

import json


def summary(runtime, steps=200, batch=16, loss=1.31, **more):
    rates = {
        "train_samples_per_second": round(steps * batch / runtime, 3),
        "train_steps_per_second": round(steps / runtime, 3),
    }
    return f"{ {'train_runtime': runtime, **rates, 'train_loss': loss, 'epoch': 1.0, **more} }\n"


def record(step, steps=200, loss=None, **more):
    values = {"loss": round(1.6 - step / steps / 2, 4) if loss is None else loss, "learning_rate": 1e-05}
    return f"{values | {'epoch': round(step / steps, 2)} | more}\n"


def clock(seconds):
    hours, rest = divmod(int(seconds), 3600)
    return f"{hours}:" * bool(hours) + f"{rest // 60:02}:{rest % 60:02}"


def bar(step, total, seconds, pace, label="", postfix=""):
    rate = f"{pace:5.2f}s/it" if pace > 1 else f"{1 / pace:5.2f}it/s"
    times = f"{clock(seconds)}<{clock((total - step) * pace)}"
    return f"\r{label}{100 * step // total:3}%|###   | {step}/{total} [{times}, {rate}{postfix}]"


def lines(template, steps, end=""):
    return "".join(template(step) + "\n" for step in steps) + end


def compare(make, before, after, suffix="log", flags=(), files=None, **expected):
    names = f"old.{suffix}", f"new.{suffix}"
    written = dict(zip(names, (make(before), make(after)), strict=True)) | (files or {})
    return written, {"args": ["compare", *names, *flags], "exit": 1} | expected


def parse(text, name="pod.txt", **expected):
    return {name: text}, {"args": ["parse", name], "exit": 0} | expected


def liger(size):
    memory = {"step_peak_memory_allocated_MB": size, "total_peak_memory_reserved_MB": 47172.0}
    return "".join(record(step, **memory) for step in (100, 200)) + summary(300.0)


def deepspeed_timer(rate):
    return lines(
        lambda n: (
            f"[2025-02-11 08:{n // 10:02}:01,204] [INFO] [logging.py:96:log_dist] [Rank 0] step={n}, skipped=0, "
            f"lr=[2e-05], mom=[(0.9, 0.999)]\n[2025-02-11 08:{n // 10:02}:01,211] [INFO] [timer.py:260:stop] epoch=0/"
            f"micro_step={4 * n}/global_step={n}, RunningAvgSamplesPerSec={rate * 0.93}, CurrSamplesPerSec={rate}, "
            "MemAllocated=3.2GB, MaxMemAllocated=18.4GB"
        ),
        range(10, 90, 10),
    )


def accelerate_env(version):
    return (
        f"- `Accelerate` version: {version}\n- Platform: Linux-5.14\n- Numpy version: 2.1.0\n"
        "- PyTorch version (GPU?): 2.5.1+cu121 (True)\n- System RAM: 503.52 GB\n- GPU type: NVIDIA A100-SXM4-80GB\n"
    )


def conda_list(version):
    return (
        "# packages in environment at /opt/conda:\n#\n"
        "# Name                    Version                   Build  Channel\n"
        "_libgcc_mutex             0.1                        main\n"
        f"pytorch                   {version}           py3.11_cuda12.1_0    pytorch\n"
        "trl                       0.9.6                    pypi_0    pypi\n"
    )


def ds_report(version):
    return (
        "DeepSpeed general environment info:\ntorch install path ............... ['/opt/torch']\n"
        f"torch version .................... {version}\ntorch cuda version ............... 12.1\n"
        "nvcc version ..................... 12.2\n"
    )


def clocked_records(pace):
    def line(n):
        elapsed = f"{int(n * pace // 3600)}h {int(n * pace % 3600 // 60)}m {int(n * pace % 60)}s"
        return json.dumps({"iter": n, "max_iters": 400, "train/loss": 2 - n / 1000, "time_elapsed": elapsed})

    return lines(line, range(50, 401, 50))


def two_tables(size):
    return (
        "### Speed\n\n| recipe | it/s |\n|:--|--:|\n| lora | 4.1 |\n| full | 1.2 |\n\nAnd what they take:\n\n"
        f"### Footprint\n\n| recipe | Peak VRAM |\n|:--|--:|\n| lora | 19 GB |\n| full | {size} GB |\n"
    )


def lightning(pace):
    text = "Sanity Checking DataLoader 0: 100%|##| 2/2 [00:09<00:00,  0.23it/s]\n"
    for epoch in range(3):
        text += "".join(bar(n, 90, n * pace, pace, f"Epoch {epoch}: ", ", v_num=3, val_loss=1.2") for n in (1, 45, 90))
        text += bar(400, 400, 200, 0.5, "Validation DataLoader 0: ")
    return text + "\n`Trainer.fit` stopped: `max_epochs=3` reached.\n"


def unsloth_banner(gpu):
    return (
        f"==((====))==  Unsloth 2025.3.1: Fast Llama patching. Transformers: 4.49.0.\n"
        f"   \\\\   /|    {gpu[0]}. Num GPUs = 1. Max memory: 39.5 GB. Platform: Linux.\n{summary(gpu[1])}"
    )


def metrics_blocks(times):
    block = "***** train metrics *****\n  train_loss    =       1.31\n  train_runtime = 0:0{}\n\n"
    return "".join(f"Run {number}:\n" + block.format(time) for number, time in enumerate(times, 1))


def resumed_quietly(start):
    """At the default log level, nothing but the bar says that it resumed."""
    pace, text = (1.3 if start else 1), "\r  0%|      | 0/2000 [00:00<?, ?it/s]"
    for n in (start + 1, *range(start + 250, 2001, 250)):
        text += bar(n, 2000, (n - start) * pace + 1, pace) + "\n" + record(n, 2000) * (n % 250 == 0)
    return text + summary((2000 - start) * pace, 2000, loss=1.31 * (2000 - start) / 2000)


def torchtune_file(rate):
    return lines(
        lambda n: (
            f"Step {n} | loss:{2 - n / 99} lr:2e-05 tokens_per_second_per_gpu:{rate / (9 if n == 1 else 1)} "
            "peak_memory_active:14.21 peak_memory_alloc:14.21 peak_memory_reserved:15.5"
        ),
        range(1, 31),
    )


def litgpt(size):
    return "Memory used while loading: 30.1 GB\n" + lines(
        lambda n: f"Epoch 1 | iter {n} step {n // 4} | loss train: {2 - n / 99:.3f}, val: n/a | iter time: 412.07 ms",
        range(1, 41),
        f"Training time: 17.36s\nMemory used: {size} GB\n",
    )


def history(pace):
    rows = (f'"{n}","{1770000000 + n * pace}","{2 - n / 500}"' for n in range(25, 201, 25))
    return '"train/global_step","_timestamp","train/loss"\n' + "\n".join(rows)


def wandb_runs(time):
    return (
        "Name,State,Runtime,learning_rate,train/loss,train_loss,train_runtime\n"
        f"run-{time}-a,finished,{time + 45},0.0002,1.1,1.3,{time}\nrun-{time}-b,finished,545,0.0001,1.2,1.4,500\n"
    )


def wandb_summary(time):
    old_names = {"train/train_runtime": time, "train/train_steps_per_second": round(100 / time, 3)}
    nested = {"_wandb": {"runtime": 9}, "gradients/w": {"_type": "histogram", "packed": {"count": 64}}}
    return json.dumps(nested | old_names | {"train/train_loss": 1.4, "train/global_step": 100}, indent=2)


def policy_run(loss):
    return "".join(record(n, loss=loss, reward=0.4, grad_norm=0.3) for n in (100, 200)) + summary(900.0, loss=loss)


def swift(step):
    values = {"loss": 1.5, "memory(GiB)": 9.1, "train_speed(iter/s)": 0.4, "epoch": step / 90}
    return str(
        values | {"global_step/max_steps": f"{step}/90", "elapsed_time": f"{step * 5 // 120}m {step * 5 // 2 % 60}s"}
    )


CASES = {
    "axolotl-memory": compare(liger, 26279.24, 39418.86, change={"gpu_memory": 0.5}),
    "deepspeed-pipeline": compare(deepspeed_timer, 64.0, 48.0, change={"samples_per_second": -0.25}),
    "describe-oomkilled": parse(
        "NAME            READY   STATUS      RESTARTS   AGE\ntune-master-0   0/1     OOMKilled   0          9m\n",
        outcome="host-oom",
    ),
    "env-block-above-log": compare(
        lambda side: accelerate_env(side[0]) + summary(side[1]),
        ("1.1.0", 100.0),
        ("1.2.1", 140.0),
        packages={"accelerate": ["1.1.0", "1.2.1"]},
    ),
    "env-collect-env": compare(
        summary,
        100.0,
        150.0,
        flags=["--requirements", "old.txt", "new.txt"],
        files={"old.txt": conda_list("2.3.1"), "new.txt": conda_list("2.4.0")},
        packages={"torch": ["2.3.1", "2.4.0"]},
    ),
    "env-transformers-cli": compare(
        summary,
        100.0,
        101.0,
        flags=["--requirements", "old.txt", "new.txt"],
        files={"old.txt": ds_report("2.3.1+cu121"), "new.txt": ds_report("2.4.0+cu121")},
        packages={"torch": ["2.3.1+cu121", "2.4.0+cu121"]},
        exit=0,
    ),
    "grpo-tiny-loss": compare(policy_run, 0.0004, 0.0031, exit=0, verdict="unchanged"),
    "llamafactory-jsonl-done": parse(clocked_records(12), "metrics.jsonl", outcome="ok", steps=8, step_time_s=12),
    "llamafactory-jsonl-pair": compare(clocked_records, 12, 15, "jsonl", step_time_s=[12, 15]),
    "markdown-two-tables": compare(two_tables, 52, 65, "md", change={"Peak VRAM": 0.25}),
    "no-c-compiler": parse(
        'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n    model(x)\n'
        "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
        "InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx: (None, 'g++')\n",
        outcome="dependency",
        advice="gcc",
    ),
    "notebook-progress": compare(
        lambda time: f"[ 250/1000 {time} < 30:00, 0.42 it/s, Epoch 0.25/1]\n", "10:00", "15:00", step_time_s=[2.4, 3.6]
    ),
    "other-gpu-env": compare(unsloth_banner, ("NVIDIA A100-SXM4-40GB", 100.0), ("Tesla T4", 520.0), exit=4),
    "pasted-summaries-noisy": compare(
        metrics_blocks, ["5:00.10", "5:02.40", "5:01.00"], ["5:21.30", "5:23.00", "5:22.20"], runs=[3, 3]
    ),
    "resumed-candidate": compare(resumed_quietly, 0, 1000, step_time_s=[1, 1.3], not_judged=["loss", "run_time"]),
    "slow-steps-parse": parse(
        "***** Running training *****\n  Total optimization steps = 12\n" + summary(5100.0, 12, 512),
        outcome="ok",
        step_time_s=425,
    ),
    "swift-logging-jsonl-done": parse(lines(swift, (1, 30, 60, 90)), outcome="ok", steps=4, step_time_s=2.5),
    "deepspeed-timer-lines": compare(
        lambda rate: lines(lambda n: f"10:00:00 INFO [{n}/400] loss=1.31, SamplesPerSec={rate}", range(10, 90, 10)),
        80.0,
        60.0,
        change={"samples_per_second": -0.25},
    ),
    "ds-report-requirements": compare(
        lambda side: f"master_addr: 10.0.0.1\nflash_attn ........ {side[0]}\n- trl: {side[1]}\n" + summary(side[2]),
        ("2.6.3", "0.28.0", 100.0),
        ("2.7.4.post1", "0.29.0", 150.0),
        packages={"flash-attn": ["2.6.3", "2.7.4.post1"], "trl": ["0.28.0", "0.29.0"]},
    ),
    "final-eval-slower": compare(
        lambda seconds: record(200) + summary(400.0) + f"INFO Validation finished in {seconds} seconds\n" * 4,
        100.0,
        350.0,
        change={"full_run_time": 0.5, "step_time": 0},
    ),
    "tokenizing-slower": compare(
        lambda pace: (
            "".join(bar(n, 900, n * pace, pace, "Packing train dataset: ") for n in (0, 450, 900))
            + f"\n{record(200)}{summary(900.0)}"
        ),
        1,
        2,
        change={"full_run_time": 0.5},
    ),
    "old-driver": parse(
        'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n'
        "cupy.cuda.driver.CUDADriverError: CUDA_ERROR_UNSUPPORTED_PTX_VERSION\n",
        outcome="dependency",
        advice="driver",
    ),
    "slow-steps-rounded-same": compare(
        lambda time: summary(time, steps=9, batch=512), 3590.0, 3610.0, exit=0, output_must_not_contain="batch size"
    ),
    "table-derived-column-base": compare(
        "setup,step time (s),Memory vs. DDP,Time (%)\nddp,2.0,ref,baseline\nfsdp,{}\n".format,
        "2.1,0.61x,+5",
        "2.8,0.6x,+40",
        "csv",
        change={"fsdp": 0.333},
    ),
    "table-k-suffix": compare(
        lambda rate: f"setup | throughput | VRAM\n---|---|---\nzero3 | {rate} | 61G\nddp | 0.9M | 70G\n",
        "1.2M",
        "840k",
        "md",
        change={"zero3": -0.3},
    ),
    "table-k-suffix-tokens": compare(
        lambda rate: f"config;result\nqlora;{rate}\nlora;11,2k tok/s\n",
        "8,4k tok/s",
        "6300 tokens/sec",
        "csv",
        change={"qlora": -0.25},
    ),
    "table-s-per-it": compare(
        lambda speed: f"| run | pace |\n|-|-|\n| sft | {speed} |\n| dpo | 3.1s/it |\n",
        "1.25it/s",
        "1.20s/it",
        "md",
        change={"sft": -0.333},
    ),
    "table-s-per-it-header": compare(
        lambda time: f"model\tThroughput [ms/step]\nsmall\t{time}\nlarge\t900\n", 200, 260, "tsv", change={"small": 0.3}
    ),
    "tensorboard-export": compare(history, 0.8, 1.0, "csv", step_time_s=[0.8, 1.0]),
    "three-summaries-a-side": compare(
        lambda times: "".join(record(100) + record(200) + summary(time) for time in times),
        [80.2, 80.9, 80.5],
        [86.1, 86.6, 85.8],
        runs=[3, 3],
    ),
    "torchtitan-pair": compare(torchtune_file, 2400.0, 1800.0, "txt", change={"tokens_per_second": -0.25}),
    "torchtune-pod-log": compare(lightning, 0.8, 1.2, step_time_s=[0.8, 1.2]),
    "unsloth-peak-memory": compare(litgpt, 14.0, 21.0, change={"gpu_memory": 0.5, "step_time": 0}),
    "wandb-runs-export": compare(wandb_runs, 400, 500, "csv", change={"train_runtime": 0.25}),
    "wandb-summary-pair": compare(wandb_summary, 50.0, 75.0, "json", step_time_s=[0.5, 0.75]),
}
