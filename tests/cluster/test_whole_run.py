"""What only a whole run shows, through PyTorchJobs; and two variants of one image in one pod."""

import json
import shlex

from fms_perf import store
from tests.lab.images import USER_SITE, Images

SLOW_SAVES = """
import os, time
if "FMS_PERF_CHANNEL" in os.environ:
    import torch
    save = torch.save
    torch.save = lambda *args, **kwargs: (time.sleep(0.4), save(*args, **kwargs))[1]
"""


def test_slow_checkpoints_are_a_regression(namespace, images):
    usual = images.tuning("2.8.2", tag="usual")
    slow = images.tuning("2.8.2", tag="slow", files={f"{USER_SITE}/sitecustomize.py": SLOW_SAVES})
    saving = "--set=args.save_strategy=steps", "--set=args.save_steps=5", "--set=decision.profile=never"
    done = namespace.fms_perf("compare-images", usual, slow, "--trainer=builtin", *saving, "-o=json", timeout=900)
    assert done.returncode == 1, done.stdout + done.stderr
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert (comparison["metrics"]["full_run_time"]["verdict"], comparison["full_run"]["grew"]) == (
        "regression",
        "checkpoints",
    )


def test_variants_of_one_image_take_turns_in_one_pod(namespace, python_image):
    flags = (
        "--command",
        shlex.join([*Images.standin_command, "--output_dir", "{output_dir}"]),
        "--set=variants.1.args.step=0.03",
    )
    done = namespace.fms_perf("compare-images", python_image, python_image, *flags, "--set=decision.profile=never")
    assert done.returncode == 1, done.stdout + done.stderr
    (run,) = store.runs(namespace.results)
    one, other = run.trials()[2:4]
    assert (one.placement.sides, one.placement.pods) == (2, other.placement.pods)
    assert one.took_turns_from and other.took_turns_from
    assert namespace.get("pytorchjobs") == []
