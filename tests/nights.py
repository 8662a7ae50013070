"""The results of some nights, in which a package slows the candidate and the change is then accepted."""

from fms_perf import store
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result, worst
from fms_perf.spec import files


def night(day, change, packages, baseline="v1"):
    def metric(value, change):
        verdict = "regression" if change > 0.05 else "unchanged"
        numbers = {"baseline": value, "candidate": value * (1 + change), "change": change, "threshold": 0.05}
        return MetricChange(**numbers, interval=(change - 0.02, change + 0.02), verdict=verdict)

    pace = 1 if baseline == "v1" else 1.2
    metrics = {"step_time": metric(0.103 * pace, change), "full_run_time": metric(3600 * pace, change)}
    metrics["gpu_memory"] = metric(40 * 2**30, -0.001)
    verdict = worst(each.verdict for each in metrics.values())
    sides = {"baseline": baseline, "candidate": f"day-{day}", "packages": packages}
    result = Result.of([Comparison(**sides, verdict=verdict, pairs=3, metrics=metrics)])
    return result.model_copy(update={"finished": 1.8e9 + 86400 * day})


NIGHTS = [
    night(0, -0.01, {}),
    night(1, 0.01, {"peft": ("1", "2")}),
    Result(error="The image was not pulled.", finished=1.8e9 + 86400 * 2),
    night(3, 0.2, {"transformers": ("1", "2")}),
    night(4, 0.21, {"transformers": ("1", "2")}),
    night(5, 0, {"torch": ("1", "2")}, baseline="day-4"),
]


def keep(folder, results):
    benchmark = files.validate({"metadata": {"name": "nightly"}, "spec": {"variants": [{"name": "a"}]}})
    for result in results:
        with store.open_run(folder, benchmark) as run:
            run.finish(result.model_copy(update={"run": run.id}), "")
