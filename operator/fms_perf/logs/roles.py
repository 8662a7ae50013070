"""Which of a line's values are its step, its loss and its speed."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from fms_perf.logs import fields, lines
from fms_perf.logs.fields import Field
from fms_perf.quantities import names

Speed = Literal["step_time", "elapsed", "steps", "samples", "tokens"]
"""How a line gives the speed: as a time, or as a rate of one of three things."""

_EVALUATION = re.compile(r"(?i)(?<![a-z])(?:eval(?:uat[a-z]+)?|validat[a-z]+|val|valid|test(?:ing)?)(?![a-z.-])")
# Times and rates of a part of a step, or of what is still to come.
_NOT_THE_STEP = re.compile(
    r"(^|_)(data\w*|load\w*|eta|remain\w*|left|estimated|f(or)?w(ar)?d|b(ack)?w(ar)?d|optim\w*|sav\w+|checkpoint|ckpt"
    r"|comm\w*|sync|wait\w*|gen\w*|reward|ref|compil\w+|micro\w*|trainable|epoch)(_|$)"
)
_OF_A_STEP = re.compile(r"(^|_)(step|steptime|iter|iteration|it|batch|update|dt)(_|$)")
_ELAPSED = re.compile(r"(^|_)(time|elapsed|runtime|timestamp|took|duration|seconds)$")
_AVERAGE = re.compile(r"(^|_)(avg|average|running|mean)(_|$)")
_LOSS = r"^(?!.*(balanc|aux|mtp|router|(^|_)z_))(.*_)?loss(_train|_avg|_curr)*$"
# What stands in front of a bare 20/100 is the logger's.
_NO_NAME = re.compile(r"|.*\]|.*\bINFO\W*")
_WHOLE = re.compile(r"[\d,]+(?:\.\d)?")
_TIME_OF_DAY = re.compile(r"(?<![\d:])\d\d:\d\d:\d\d(?:[.,]\d+)?")


class Roles(NamedTuple):
    step: Field
    total: slice | None
    epoch: Field | None
    loss: Field | None
    gradient: Field | None
    batch: Field | None
    lost_steps: Field | None
    """Megatron's count of iterations whose loss was NaN."""
    speeds: dict[Speed, Field]
    time_of_day: slice | None
    """The logger's or kubectl's timestamp."""

    def as_epoch_and_step(self) -> Roles:
        """With `0/20` read as step 20 of epoch 0."""
        epoch = self.step._replace(total=None)
        return self._replace(step=epoch._replace(place=self.total or epoch.place), total=None, epoch=epoch)


def of(record: str) -> Roles | None:
    """None for a line that is not about a training step."""
    return _of_shape(fields.shape(record))


@lru_cache(maxsize=4096)
def _of_shape(shape: str) -> Roles | None:
    given = [field for field in fields.of(shape) if not _EVALUATION.search(field.label)]
    counters = [f for f in given if names.is_step(f.name) and not f.unit and _WHOLE.fullmatch(shape[f.place])]
    if not counters and any(field.label for field in _speeds(given).values()):
        counters = [f._replace(label="") for f in given if f.total and not f.unit and _NO_NAME.fullmatch(f.label)]
    if not counters:
        return None
    step = min(counters, key=lambda field: (not field.total, "global" not in field.name.words))
    is_record = shape.startswith("{")
    if not is_record and _EVALUATION.search(lines.split(shape[: step.place.start])[1]):
        return None

    def named(pattern: str) -> Field | None:
        return next((field for field in given if re.search(pattern, field.name.words)), None)

    total = named(r"^(total|max|num)_(steps|iters|iterations)$")
    stamp = _TIME_OF_DAY.search(shape, 0, step.place.start) or re.search(r"(?<=\d[T ])" + _TIME_OF_DAY.pattern, shape)
    return Roles(
        step=step,
        total=step.total or (total.place if total else None),
        epoch=named(r"(^|_)(epoch|ep)$"),
        loss=named(r"^((lm|train|avg|total)_)?loss$") or named(_LOSS),
        gradient=named(r"(^|_)(grad(ient)?_?norm|gnorm)$"),
        batch=named(r"^global_batch_size$") or named(r"^batch_size$"),
        lost_steps=named(r"nan_iterations$"),
        speeds=_speeds(given),
        time_of_day=slice(*stamp.span()) if stamp else None,
    )


def _speeds(given: Iterable[Field]) -> dict[Speed, Field]:
    speeds: dict[Speed, Field] = {}
    for field in sorted(given, key=is_average):
        if not _NOT_THE_STEP.search(field.name.words) and (speed := _speed(field)):
            speeds.setdefault(speed, field)
    return speeds


def is_average(field: Field) -> bool:
    """Whether it is a mean over the run so far, warm-up included."""
    return bool(_AVERAGE.search(field.name.words))


def _speed(field: Field) -> Speed | None:
    words, work = field.name.words, field.unit.work.partition(" ")[0] if field.unit else ""
    if field.name.kind == "rate":
        kinds: dict[str, Speed] = {"steps": "steps", "samples": "samples", "tokens": "tokens"}
        return kinds.get(work) or ("samples" if not field.unit and "throughput" in words else None)
    if field.name.kind == "time" and (work == "steps" or (not work and _OF_A_STEP.search(words))):
        return "step_time"
    is_clock = (field.name.kind == "time" and not work) or words == "timestamp"
    return "elapsed" if is_clock and _ELAPSED.search(words) else None
