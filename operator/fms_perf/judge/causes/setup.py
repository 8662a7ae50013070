"""The facts from which a stranger can rebuild a comparison."""

import re
import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring import differences
from fms_perf.result.cause import Setup
from fms_perf.spec.workload import Workload
from fms_perf.trial import Trial

_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
_SHAPE_A_STEP = (*_BATCH, "bf16", "fp16", "gradient_checkpointing", "torch_compile", "use_cpu")


def of(workload: Workload, baseline: Sequence[Trial], candidate: Sequence[Trial]) -> Setup:
    before, after = (
        max(runs, key=lambda run: (len(run.arguments), len(run.packages))) for runs in (baseline, candidate)
    )
    old, new = differences.normalised(before.packages), differences.normalised(after.packages)
    names = sorted(filter(differences.is_suspect, old.keys() | new.keys()), key=differences.suspicion)
    shared = {
        name: value for name in _SHAPE_A_STEP if (value := before.arguments.get(name)) == after.arguments.get(name)
    }
    padded = before.ranks[0].padded_tokens if before.ranks else []
    rows = (shared.get(_BATCH[0]) or 1) * (shared.get(_BATCH[1]) or 1)
    return Setup(
        versions={name: (old.get(name), new.get(name)) for name in names},
        arguments={name: value for name, value in shared.items() if isinstance(value, int)},
        sft="dataset_text_field" in after.arguments or workload.trainer == "fms",
        model=workload.model if re.fullmatch(r"\w[\w.-]*/[\w.-]+", workload.model or "") else None,
        tokens=round(statistics.fmean(padded) / rows) if any(padded) else None,
    )
