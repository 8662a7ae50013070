"""Makes the steps of whatever Trainer a trial runs slower, by the share that $PLANT gives as `steps:SHARE`."""

import gc
import os
import sys
import time


def slower(training_step, share):
    def planted(*args, **kwargs):
        start = time.thread_time()
        loss = training_step(*args, **kwargs)
        end = time.thread_time() + share * (time.thread_time() - start)
        while time.thread_time() < end:
            pass
        return loss

    return planted


if "FMS_PERF_CHANNEL" in os.environ:
    if sys.orig_argv[-1].endswith("fmsperf_trainer.py"):
        gc.disable()  # as the built-in trainer would before these imports
    from transformers import Trainer

    if plant := os.environ.get("PLANT"):
        Trainer.training_step = slower(Trainer.training_step, float(plant.partition(":")[2]))
    if os.environ.get("GPU_PLANT"):
        import gpu_faults  # noqa: F401
