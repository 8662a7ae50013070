"""From the signs in each pair to the differences that count."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from fms_perf.judge.measuring import differences
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.training import inputs, updates
from fms_perf.judge.training.signs import Sign, bearing_on
from fms_perf.result.changes import TrainingDifference
from fms_perf.trial import Measurement

FEWEST_PAIRS, _MOST_PAIRS = 2, 3
"""Two show what the baseline varies by. The signs have so little noise that more than three add nothing."""
_PARTS_THAT_MATTER = ("precision", "trained", "engine", "kernels")


def between(pairs: Sequence[Pair], accepted: Collection[str] = ()) -> list[TrainingDifference]:
    """The worst first. A sign counts if most pairs show it, and the baseline's own runs do not."""
    found = _between(tuple(pairs[:_MOST_PAIRS]))
    return [
        own.model_copy(update={"standing": "accepted"}) if own.standing == "differs" and own.id in accepted else own
        for own in found
    ]


@functools.lru_cache(maxsize=1024)
def _between(pairs: tuple[Pair, ...]) -> list[TrainingDifference]:
    repeats = list(pairwise(pair.baseline for pair in pairs))
    spread = max((updates.factor(own.size_ratio) for runs in repeats if (own := _updates(*runs))), default=1)
    chance = {sign.kind for runs in repeats for sign in _signs(*runs, spread) if sign.topic != "setting"}
    signs = [sign for pair in pairs for sign in _signs(*pair.trials, spread) if sign.kind not in chance]
    counts = Counter(sign.kind for sign in signs)
    usual = [next(sign for sign in signs if sign.kind == kind) for kind in counts if counts[kind] > len(pairs) / 2]
    ordered = sorted(usual, key=lambda sign: not sign.is_worse)
    return [_explained(sign, *pairs[0].trials) for sign in ordered]


def _signs(before: Measurement, after: Measurement, spread: float) -> Iterator[Sign]:
    for message in dict.fromkeys(
        note.message for note in (*after.notes, *before.notes) if note.kind == "ignored-setting"
    ):
        yield Sign("setting", message, f"a setting was not in effect on every side: {message.rstrip('.')}")
    if bool(before.training) != bool(after.training):
        yield Sign("setting", "unseen", "the training could be followed on one side only")
    if own := _updates(before, after):
        changed = differences.arguments(before.arguments, after.arguments)
        yield from inputs.rows(own.before, own.after, any("trunc" in name for name in changed))
        rates = list(inputs.learning_rate(own.before, own.after, (before.planned_steps, after.planned_steps)))
        yield from rates
        yield from own.signs(not any(sign.kind == "rate" for sign in rates), spread)


def _updates(before: Measurement, after: Measurement) -> updates.Updates | None:
    if not (before.training and after.training):
        return None
    runs = before, after
    # An engine may keep float32 copies, in which small updates add up.
    precisions = [(run.ran.get("precision"), _types(run), run.ran.get("engine")) for run in runs]
    losses = [next((loss for rank in run.ranks for loss in rank.loss), None) or math.nan for run in runs]
    return updates.Updates(
        before.training,
        after.training,
        same_precision=precisions[0] == precisions[1],
        in_float32=all(run.ran.get("precision") == "float32" and run.ranks[0].device == "cpu" for run in runs),
        same_first_loss=math.isclose(*losses, rel_tol=1e-5),
    )


def _types(run: Measurement) -> list[str]:
    return [word for word in run.ran.get("trained", "").replace(",", "").split() if "float" in word]


def _explained(sign: Sign, before: Measurement, after: Measurement) -> TrainingDifference:
    changed = differences.arguments(before.arguments, after.arguments)
    old, new = (run.training.asked if run.training else {} for run in (before, after))
    varied = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    # What the Trainer does not know is the program's own, and may mean anything short of doing harm.
    own = [name for name in varied if name not in after.arguments and not sign.is_worse and sign.topic != "setting"]
    meant = [] if sign.kind == "reversed" else bearing_on(sign.topic, varied) or own
    packages = differences.packages(before.packages, after.packages)
    suspects = [name for name in packages if differences.is_suspect(name)] or list(packages)
    settings = {name: changed[name] for name in bearing_on(sign.topic, changed)}
    behind = meant or _changes(settings) or _changes({name: packages[name] for name in suspects})
    # Accepting it lapses when the baseline moves on.
    versions = sorted(
        each for each in differences.normalised(before.packages).items() if differences.is_suspect(each[0])
    )
    subject = sign.text if sign.topic in ("weights", "rate") else sign.kind  # Other texts have figures that vary.
    digest = hashlib.sha256(repr((subject, settings, versions)).encode()).hexdigest()
    return TrainingDifference(
        id=f"{sign.topic}-{digest[:6]}",
        topic=sign.topic,
        standing="intended" if meant else "worse" if sign.is_worse else "differs",
        message=sign.text,
        behind=behind[:4],
    )


def remarks(before: Measurement, after: Measurement) -> list[str]:
    """What differs in the set-up and could alter the training, whether it was seen to or not."""
    changed = differences.arguments(before.arguments, after.arguments)
    parts = {
        part: (before.ran[part], after.ran[part])
        for part in _PARTS_THAT_MATTER
        if part in before.ran.keys() & after.ran
    }
    return _changes({name: changed[name] for name in bearing_on("updates", changed)} | parts)


def _changes(values: Mapping[str, tuple[object, object]]) -> list[str]:
    return [f"{name} from {was} to {now}" for name, (was, now) in values.items() if (was or None) != (now or None)]
