"""Causes of failures, in logs with other wording and order than the samples'."""

import itertools

import pytest

from fms_perf import logs
from fms_perf.logs import blocks
from fms_perf.redaction import redacted


def steps(first, last):
    return "".join(
        f"{{'loss': {3 - n / 100:.2f}, 'grad_norm': 0.9, 'learning_rate': 1e-05, 'epoch': {n / 100}}}\n"
        for n in range(first, last + 1)
    )


def raised(message, prefix="", frame="run"):
    lines = ["Traceback (most recent call last):", f'  File "/srv/tune.py", line 9, in {frame}', "    go()"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *message.split("\n")])


def prefixed(text, prefix):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


SUMMARY = "{'train_runtime': 61.5, 'train_samples_per_second': 8.0, 'train_loss': 2.5, 'epoch': 1.0}\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU 5 has a total capacity of 44 GiB"
TIMEOUT = (
    "[rank0]:[E102 06:00:01.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=3, OpType=ALLREDUCE) ran for 600011 milliseconds before timing out.\n"
)
PEER_GONE = raised(
    "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.1.2.3]:4", "[rank0]: "
)
DISK = raised("OSError: [Errno 28] No space left on device: '/out/checkpoint-9'")


def launcher(code):
    failed = f"ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: {code}) local_rank: 2 (pid: 7)\n"
    return failed + raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")


@pytest.fixture
def read(tmp_path):
    def read(*texts, **known):
        paths = [tmp_path / f"{node}.log" for node in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return logs.read(paths, **known)

    return read


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        ("RuntimeError: CUDA error: out of memory", "gpu-oom"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "gpu-oom"),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.", "gpu-oom"),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "gpu-oom"),
        (
            "RuntimeError: NCCL error in: x.cpp\nncclUnhandledCudaError\nLast error:\nCuda failure 2 'out of memory'",
            "gpu-oom",
        ),
        (
            "RuntimeError: [enforce fail at alloc_cpu.cpp:117] DefaultCPUAllocator: can't allocate memory: you tried",
            "host-oom",
        ),
        ("MemoryError", "host-oom"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 90. GiB for an array", "host-oom"),
        ("RuntimeError: DataLoader worker (pid 88) is killed by signal: Killed. ", "host-oom"),
        ("RuntimeError: DataLoader worker (pid(s) 88) exited unexpectedly", "host-oom"),
        ("RuntimeError: One of the subprocesses has abruptly died during map operation.", "host-oom"),
        ("subprocess.CalledProcessError: Command '['python', 'a.py']' died with <Signals.SIGKILL: 9>.", "host-oom"),
        ("RuntimeError: unable to write to file </torch_77_12_0>: No space left on device (28)", "storage"),
        ("RuntimeError: [enforce fail at inline_container.cc:603] . unexpected pos 704 vs 598", "storage"),
        ("OSError: Not enough disk space. Needed: 40.1 GiB", "storage"),
        ("OSError: [Errno 122] Disk quota exceeded", "storage"),
        (
            "torch.distributed.DistBackendError: NCCL error in: a.hpp:3\nncclSystemError: failed.\nLast error:\n"
            "Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)",
            "storage",
        ),
        (
            "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined.",
            "communication",
        ),
        (
            "TimeoutError: The client socket has timed out after 900s while trying to connect to (m-0, 23456).",
            "communication",
        ),
        ("RuntimeError: NCCL Error 2: unhandled system error", "communication"),
        ("ModuleNotFoundError: No module named 'nccl_timeout_helper'", "dependency"),
        (
            "ValueError: No acceleration framework package found. To use, first ensure that it is installed",
            "dependency",
        ),
        ("TypeError: Accelerator.__init__() got an unexpected keyword argument 'dispatch_batches'", "dependency"),
        (
            "TypeError: TrainingArguments.__init__() got an unexpected keyword argument 'evaluation_strategy'",
            "invalid-config",
        ),
        ("ValueError: GPTNeoModel does not support Flash Attention 2.0 yet.", "invalid-config"),
        ("FileNotFoundError: Unable to find '/data/rows.jsonl'", "invalid-config"),
        ("OSError: acme/x is not a local folder and is not a valid model identifier listed on 'https://a/b'", "access"),
        ("OSError: We couldn't connect to 'https://huggingface.co' to load this file", "access"),
        ("PermissionError: [Errno 13] Permission denied: '/.cache'", "access"),
        ("Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.", "diverged"),
        ("torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15", "incomplete"),
        ("KeyboardInterrupt", "incomplete"),
        ("KeyError: 'input_ids'", "error"),
        ("StopIteration", "error"),
        ("ValueError: cannot tokenize the row 'why does CUDA run out of memory'", "error"),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "error"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "2027-01-02T06:00:00.5Z [default3]:[rank3]: ", "Jan 02 06:00 gpu7 tune[9]: "])
def test_an_exception_names_its_cause(read, message, outcome, prefix):
    run = read(steps(1, 3) + raised(message, prefix))

    assert (run.outcome, run.steps) == (outcome, 3)
    assert run.evidence and run.advice


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("run.sh: line 4:    31 Killed                  python tune.py", "host-oom"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "host-oom"),
        ("tune.py: error: unrecognized arguments: --oom", "invalid-config"),
        ("/usr/bin/python3: No module named tuning", "dependency"),
        ("python: can't open file '/x/tune.py': [Errno 2] No such file or directory", "invalid-config"),
        ("Segmentation fault (core dumped)", "error"),
        (
            "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: out of memory",
            "gpu-oom",
        ),
        ("ERROR:sft_trainer.py:OOM error during training. CUDA out of memory. Tried to allocate 2 GiB", "gpu-oom"),
        (" 12%|#   | 3/25 [00:09<01:00,  3.0s/it]" + OOM, "gpu-oom"),
        (launcher(-7), "storage"),
        (launcher(1), "error"),
        (launcher(-15), "incomplete"),
        ("Failures:\n  exitcode  : -9\nRoot Cause (first observed failure):\n[0]:\n  exitcode  : 1 (pid: 7)", "error"),
        ("Root Cause (first observed failure):\n[0]:\n  exitcode  : -9 (pid: 7)", "host-oom"),
        ("2027-01-02 06:00:00,123 CUDA out of memory. Tried to allocate 2.00 GiB", "gpu-oom"),
    ],
)
def test_errors_that_are_not_tracebacks(read, line, outcome):
    assert read(steps(1, 3) + line + "\n").outcome == outcome


@pytest.mark.parametrize(
    ("root", "outcome"),
    [(raised(OOM, "[rank5]: "), "gpu-oom"), (DISK, "storage"), (raised("IndexError: 9", "[rank5]: "), "error")],
)
def test_the_root_cause_wins_in_any_order(read, root, outcome):
    for parts in itertools.permutations([root, TIMEOUT, PEER_GONE, launcher(-6), steps(1, 1)]):
        run = read("".join(parts))
        assert run.outcome == outcome and run.evidence in root


def test_a_killed_rank_explains_its_peers(read):
    assert read(steps(1, 3) + PEER_GONE + launcher(-9)).outcome == "host-oom"


def test_the_cause_may_be_in_another_pod(read):
    master, worker = steps(1, 9) + TIMEOUT + launcher(-6), raised(OOM)

    assert read(master, worker).outcome == "gpu-oom"
    assert (
        read(prefixed(worker, "[pod/j-worker-0/pytorch] ") + prefixed(master, "[pod/j-master-0/pytorch] ")).outcome
        == "gpu-oom"
    )


@pytest.mark.parametrize("ending", ["", launcher(1)])
def test_buffered_records_after_an_uncaught_error(read, ending):
    assert read(raised(OOM, frame="<module>") + steps(1, 9) + ending).outcome == "gpu-oom"


MENTIONS = [
    "tip: if you see CUDA out of memory, halve the batch\n",
    "[INFO] Couldn't load model x as a vision model: ImportError: No module named 'timm'\n",
    "{'prompt': 'OSError: [Errno 28] No space left on device', 'loss': 'none'}\n",
    "tune.py:3: UserWarning: Not enough free disk space to download the file.\n",
    "Could not find response key `### Label:` in the following instance: my job says\n"
    + OOM
    + "\nno This instance will be ignored.\n",
    "Could not find response key `#` in the following instance: \n" + launcher(-9) + " This instance will be ignored\n",
    "WARNING:tracker:" + raised("ModuleNotFoundError: No module named 'aim'"),
    raised(OOM) + "Retrying with a batch of 2\n",
    "Exception ignored in: <function Pool.__del__>\n"
    + raised("AttributeError: 'NoneType' object has no attribute 'x'"),
    "host:1:1 [0] NCCL WARN NET/Socket : Connection closed by remote peer\n",
    "E external/xla/cuda_dnn.cc:9261] Unable to register cuDNN factory\n",
    "ERROR: pip's dependency resolver does not currently take into account all the packages.\n",
    "+ grep -c 'failed (exitcode: -9)' previous.log\n",
    "  error_if_oom = True\nValueError rate: 0.0\n",
]


@pytest.mark.parametrize("mention", MENTIONS)
def test_a_mention_is_not_a_cause(read, mention):
    for before, after in ("", steps(1, 6) + SUMMARY), (steps(1, 3), steps(4, 6) + SUMMARY), (steps(1, 6) + SUMMARY, ""):
        assert read(before + mention + after).outcome == "ok"
    assert read(mention + steps(1, 6)).outcome == "incomplete"
    assert read(steps(1, 6) + mention).outcome == "incomplete"
    assert read(mention + raised("KeyError: 'text'")).evidence == "KeyError: 'text'"
    assert read(mention + steps(1, 6) + TIMEOUT).outcome == "communication"


def test_an_error_that_training_outlived(read):
    survived = steps(1, 2) + raised(OOM) + steps(3, 6)

    assert read(survived + SUMMARY).outcome == "ok"
    assert read(survived).outcome == "incomplete"
    assert read(survived + DISK).outcome == "storage"
    assert read(survived + TIMEOUT + launcher(-6)).outcome == "communication"


def test_a_restart_that_finishes_is_ok(read):
    assert read(steps(1, 2) + TIMEOUT + launcher(-6) + steps(1, 6) + SUMMARY).outcome == "ok"


def test_a_crash_after_the_summary_keeps_the_figures(read):
    pods = prefixed(steps(1, 3) + SUMMARY + DISK, "[pod/j-master-0/c] ") + prefixed(
        steps(1, 3) + SUMMARY, "[pod/j-worker-0/c] "
    )

    assert (read(pods).outcome, read(pods).metrics["train_runtime"]) == ("storage", 61.5)


def test_a_cause_far_from_both_ends_of_a_long_log(read):
    chatter = "host:1:1 [0] NCCL INFO AllReduce: opCount 1f count 2726 datatype 9 op 0 root 0\n" * (
        10 * blocks.BLOCK // 80
    )

    assert read(steps(1, 3) + chatter + raised(OOM) + chatter + TIMEOUT).outcome == "gpu-oom"


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (["'loss': '0', 'grad_norm': 'nan'"] * 2, "diverged"),
        (["'loss': tensor(nan, device='cuda:0')"], "diverged"),
        (["'loss': 0.0"] * 3, "diverged"),
        (["'loss': nan, 'grad_norm': nan", "'loss': 2.1, 'grad_norm': 1.0"], "ok"),
        (["'loss': 2.1, 'grad_norm': nan"], "ok"),
        (["'loss': 0.0001, 'grad_norm': 0.01", "'loss': 0.0, 'grad_norm': 0.001"], "ok"),
    ],
)
def test_divergence(read, ending, outcome):
    records = "".join(f"{{{record}, 'epoch': {epoch}}}\n" for epoch, record in enumerate(ending, 1))

    assert read(steps(1, 3) + records + SUMMARY).outcome == outcome


def test_a_template_that_is_never_found(read):
    log = "x.py:1: UserWarning: Could not find response key `### Label:` in the following instance: private text\n"
    run = read(log + "{'loss': 0.0, 'grad_norm': 0.0, 'epoch': 1.0}\n" + SUMMARY.replace("2.5", "0.0"))

    assert run.outcome == "invalid-config" and "private" not in run.evidence


@pytest.mark.parametrize(
    ("log", "known", "outcome"),
    [
        ("hello\n", {"exit_code": 0}, "ok"),
        ("", {"exit_code": 0}, "ok"),
        (steps(1, 3), {"exit_code": 0}, "ok"),
        (raised(OOM, frame="<module>"), {"exit_code": 0}, "gpu-oom"),
        (steps(1, 3) + SUMMARY, {"exit_code": 203}, "error"),
        (steps(1, 3), {"exit_code": 143}, "incomplete"),
        (steps(1, 3), {"exit_code": 203, "message": "OOM error during training. CUDA out of memory."}, "gpu-oom"),
        (steps(1, 3) + TIMEOUT, {"exit_code": 137, "outcome": "host-oom", "message": "OOMKilled"}, "host-oom"),
        (steps(1, 3) + launcher(-9), {"outcome": "evicted"}, "evicted"),
        (steps(1, 3), {"outcome": "timed-out"}, "timed-out"),
        (steps(1, 3) + raised(OOM), {"outcome": "timed-out"}, "gpu-oom"),
    ],
)
def test_what_the_platform_knows(read, log, known, outcome):
    assert read(log, **known).outcome == outcome


def test_an_unexplained_exit_shows_the_last_line(read):
    assert read("starting\nno rows left\n\n", exit_code=2).evidence.endswith("code 2. Its last line: no rows left")


def test_a_summary_that_was_flushed_after_the_crash(read):
    assert read(DISK + steps(1, 3) + SUMMARY + launcher(1)).outcome == "storage"


def test_a_pod_that_never_started():
    run = logs.read([], outcome="image-not-pulled", message="manifest unknown")

    assert (run.outcome, run.evidence) == ("image-not-pulled", "manifest unknown")


@pytest.mark.parametrize(
    "text",
    [
        "hf_{}", "https://bob:{}@git.example.org/x", "https://s3.example.org/m?X-Amz-Signature={}&a=1", "Bearer {}",
        "{{'Authorization': 'Basic {}'}}", "['--hub_token', '{}']", "--api-key {}", "AWS_SECRET_ACCESS_KEY={}",
        '"password": "{}"', "sha256~{}",
    ],
)  # fmt: skip
def test_evidence_holds_no_credentials(read, text):
    secret = "Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7"
    run = read(raised(f"ValueError: refused {text.format(secret)} today"))

    assert "Zq7" not in run.model_dump_json() and run.evidence.endswith("today")


def test_ordinary_words_are_not_masked():
    text = "hf_raise_for_status: max_tokens=512, tokenizer: gpt2, task-specific-configuration at git@host:a/b"

    assert redacted(text) == text
