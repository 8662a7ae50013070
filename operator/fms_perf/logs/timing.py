"""The step time of a run whose summary is missing, rounded too far, or false.

Up to transformers 5.18 the summary divides the planned steps by the time taken, whether or not the run made them all.
"""

import math
import statistics
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from fms_perf.logs import pace
from fms_perf.logs.records import MOST_STEPS, fields
from fms_perf.logs.scan import Scan
from fms_perf.trial import Note


class Timing(NamedTuple):
    seconds: list[float]
    arguments: dict[str, Any]
    notes: list[Note]


def of(scan: Scan, summary: dict[str, float]) -> Timing | None:
    """None if the summary can be taken as it is, or there is nothing better."""
    bar = scan.bar
    if not summary:
        first = {pace.FIRST_STEP: bar.resumed_from + 1} if bar and bar.resumed_from else {}
        return Timing(_even(bar.seconds, bar.made), first, []) if bar else None
    runtime, rate = summary.get("train_runtime", 0), summary.get("train_steps_per_second", 0)
    if runtime <= 0:
        return None
    # The rate has three decimals, or four significant digits.
    claimed, slack = runtime * rate, max(runtime * 0.0005, runtime * rate * 0.001) + 0.5
    counted = (bar and bar.total, scan.trainer.planned, summary.get("global_step"), scan.steps.planned)
    total = next((count for count in counted if count and abs(count - claimed) <= slack), None)
    batch = summary.get("train_samples_per_second", 0) * runtime / (total or claimed or math.inf)
    arguments = {"global_batch_size": round(batch)} if 1 <= batch < math.inf and (total or slack <= 1) else {}

    skipped = _resumed_from(scan, summary, total or claimed)
    if skipped is not None:
        made = round((total or (bar and bar.step) or scan.trainer.planned or claimed) - skipped)
        if not skipped or made <= 0:
            message = "It resumed from a checkpoint, and its printed rates and loss count steps from before that."
            return Timing([], {}, [Note(kind="resumed", message=message)])
        message = (
            f"It resumed after step {skipped:,}, and is timed by the {made:,} steps that it made. "
            "Its printed rates and loss may count the earlier ones too."
        )
        first = {pace.FIRST_STEP: skipped + 1}
        return Timing(_even(runtime, made), arguments | first, [Note(kind="part-of-a-run", message=message)])
    if bar and bar.total == total and bar.step < 0.98 * bar.total and bar.seconds > runtime * 0.99 - 1:
        message = f"It stopped at step {bar.step:,} of {bar.total:,}, but its printed rates count them all."
        return Timing(_even(runtime, bar.step), arguments, [Note(kind="stopped-early", message=message)])
    if total and "train_steps_per_second" in summary and slack - 0.5 > pace.EXACT * total:
        return Timing(_even(runtime, round(total)), arguments, [])
    return None


def _even(seconds: float, steps: int) -> list[float]:
    return [seconds / steps] * min(steps, MOST_STEPS) if steps > 0 and seconds > 0 else []


def _in_history(records: list[dict[str, float]], train_loss: float) -> int | None:
    """trainer_state.json keeps the records from before the checkpoint, but its summary adds up only later ones."""
    steps = [0, *(record["step"] for record in records)]
    sums = [
        record["loss"] * (end - start) / steps[-1]
        for record, (start, end) in zip(records, pairwise(steps), strict=True)
    ]
    rests = list(accumulate(reversed(sums)))[::-1]
    if train_loss > 0.95 * rests[0]:
        return None
    return next(
        (round(step) for step, rest in zip(steps, rests, strict=False) if abs(rest / train_loss - 1) < 0.002), 0
    )


def _resumed_from(scan: Scan, summary: dict[str, float], total: float) -> int | None:
    """The steps that were made before the checkpoint. 0 if there were some, but nothing tells how many."""
    if scan.trainer.resumed_from or (scan.bar and scan.bar.resumed_from):
        return scan.trainer.resumed_from or (scan.bar and scan.bar.resumed_from)
    if scan.steps.are_records and scan.steps.runs:
        seconds = pace.of(scan.steps.runs[-1])["ranks"][0].seconds
        skipped = total - summary["train_runtime"] / statistics.fmean(seconds) if seconds else 0
        # Its records' own clock shows that the time was too short for all the steps.
        return round(skipped) if skipped > 0.05 * total > 0 and len(seconds) < 0.96 * total else None
    # At the default log level and without a bar, only the summary's loss shows it: new losses over all steps.
    series = scan.trainer.series
    records = [fields(record) for record in (series.first if series.kept_all and len(series.first) < 2000 else ())]
    records = [record for record in records if record.get("loss", 0) > 0.05 and "epoch" in record]
    loss, epochs = summary.get("train_loss", math.inf), [record["epoch"] for record in records]
    if len(records) < 3 or loss <= 0 or len(scan.summaries) > 1 or not 0 < summary.get("epoch", 0) < 1.1 * epochs[-1]:
        return scan.trainer.resumed_from
    if all("step" in record for record in records) and 0 < records[0]["step"] <= records[1]["step"] / 2:
        return _in_history(records, loss) if total and math.isclose(records[-1]["step"], total, rel_tol=0.02) else None
    mean = statistics.fmean(record["loss"] for record in records)
    share = (epochs[-1] - epochs[0]) * len(epochs) / (len(epochs) - 1) / summary["epoch"]
    if 0 < share < 0.95 and math.isclose(loss, mean * share, rel_tol=0.05):
        return round(total * (1 - share))
    return 0 if loss < 0.7 * min(record["loss"] for record in records) else scan.trainer.resumed_from
