"""Differences in what the weights do: whether they change, by how much, and in which direction."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from fms_perf.judge.training import inputs
from fms_perf.judge.training.signs import Sign, first_of
from fms_perf.protocol import MOST_TENSORS, Training, Weights

_ENOUGH = 16
"""So many weights of a sample must move for it to say anything."""
_STRONG = 0.2
"""Below this share of the usual update, one follows the scale of its gradient, which may be nothing but rounding."""
_STOPPED = 0.02
_SAME_SIZE, _SAME_SIZE_REPEATED, _SAME_SIZE_OF_ONE = 1.5, 1.2, 2.0
"""Factors: for the whole model, for that where nothing is left to chance, and for one tensor on the same batches."""
_REVERSED, _ONE_REVERSED = -0.3, -0.6
_AGREEMENT = {True: 0.9, False: 0.6}
"""The least that the same arithmetic gives: all in float32, and otherwise."""


@dataclass(frozen=True)
class Updates:
    before: Training
    after: Training
    same_precision: bool
    in_float32: bool
    same_first_loss: bool

    @cached_property
    def tensors(self) -> dict[str, tuple[Weights, Weights]]:
        """By the baseline's names. A renamed tensor is known by its start, or else by its size and place."""
        old, new = dict(self.before.weights), dict(self.after.weights)
        found = {name: (old.pop(name), new.pop(name)) for name in list(old) if name in new}
        for trait in "start", "is_frozen":
            waiting = defaultdict(list)
            for name, own in new.items():
                waiting[self._host(name), own.count, getattr(own, trait)].append(name)
            for name, own in list(old.items()):
                if twins := waiting[self._host(name), own.count, getattr(own, trait)]:
                    found[name] = old.pop(name), new.pop(twins.pop(0))
        return {name: found[name] for name in self.before.weights if name in found}

    def _host(self, name: str) -> str:
        """The nearest layer around it that both sides have, as for an adapter. No renaming moves it out of that."""
        while name and f"{name}.weight" not in self._shared_names:
            name = name.rpartition(".")[0]
        return name

    @cached_property
    def _shared_names(self) -> set[str]:
        return self.before.weights.keys() & self.after.weights.keys()

    @cached_property
    def same_batches(self) -> bool:
        return bool(inputs.same_order(self.before.rows, self.after.rows))

    def signs(self, same_rate: bool, own_spread: float) -> Iterator[Sign]:
        """`own_spread` is the factor by which the size of the baseline's updates varies from run to run."""
        yield from self._which_train(same_rate)
        apart = set(self.before.drifted)  # by design, as the experts of a mixture may be
        if drifted := [n for n in self.after.drifted if not apart or (n in self._shared_names and n not in apart)]:
            yield Sign("replicas", "drift", f"the ranks' copies of {first_of(drifted)} drift apart", is_worse=True)
        yield from self._direction(same_rate)
        if same_rate and self.before.steps == self.after.steps:
            yield from self._size(own_spread)
        lost = 4 * max([self.after.rate, *self.after.schedule])  # Adam moves a weight by about the learning rate.
        coarse = [name for name, (was, now) in self.tensors.items() if was.change and was.spacing < lost < now.spacing]
        if coarse and not self.same_precision:
            yield Sign("precision", "rounding", f"the type of {first_of(coarse)} is too coarse for their updates")

    def _which_train(self, same_rate: bool) -> Iterator[Sign]:
        lost = [name for name, (was, now) in self.tensors.items() if self._stops(was, now, self.before, same_rate)]
        gained = [name for name, (was, now) in self.tensors.items() if self._stops(now, was, self.after, same_rate)]
        if lost:
            yield Sign("weights", "lost", f"the weights of {first_of(lost)} no longer train", is_worse=True)
        if gained:
            yield Sign("weights", "gained", f"the weights of {first_of(gained)} train too")
        # What has no counterpart, or another size, may only be fused or sharded in another way.
        paired = {id(own) for was, now in self.tensors.values() if was.count == now.count for own in (was, now)}
        added: Counter[str] = Counter()
        for sign, side in (-1, self.before), (1, self.after):
            for name, own in side.weights.items():
                added[self._host(name)] += sign * own.count * (id(own) not in paired and not own.is_frozen)
        total = sum(own.count for own in self.before.weights.values() if not own.is_frozen)
        are_all_followed = max(len(self.before.weights), len(self.after.weights)) < 0.9 * MOST_TENSORS
        if sum(map(abs, added.values())) > 0.01 * total and are_all_followed:
            where = first_of([host or "a module that one side lacks" for host, count in added.items() if count])
            yield Sign("weights", "count", f"other weights train in {where} ({added.total():+,} in all)")

    def _stops(self, moving: Weights, other: Weights, side: Training, same_rate: bool) -> bool:
        if other.is_frozen and not moving.is_frozen and not other.change:
            return bool(moving.change) or not _usual_change(side)
        if not (same_rate and moving.moving >= _ENOUGH and self._can_show(moving, other)):
            return False
        if moving.is_matrix and moving.change >= _STRONG * _usual_change(side):
            return other.late_change < _STOPPED * moving.late_change
        return not other.late_change and (moving.is_matrix or moving.change >= _STRONG * _usual_change(side))

    def _can_show(self, moving: Weights, other: Weights) -> bool:
        """Whether the precision of both could take such an update."""
        coarsest = max(moving.sampled_spacing, other.sampled_spacing)
        return self.same_precision or moving.change / self.before.steps > coarsest

    @cached_property
    def _strong(self) -> dict[str, tuple[Weights, Weights]]:
        least = _STRONG * _usual_change(self.before)
        return {
            name: (was, now)
            for name, (was, now) in self.tensors.items()
            if was.change > least and was.moving >= _ENOUGH and now.change and self._can_show(was, now)
        }

    @cached_property
    def size_ratio(self) -> float:
        return statistics.median([now.change / was.change for was, now in self._strong.values()] or [1])

    def _size(self, own_spread: float) -> Iterator[Sign]:
        is_exact = self._is_repeatable and self.same_precision and self.before.rate == self.after.rate
        if factor(self.size_ratio) > max(_SAME_SIZE_REPEATED if is_exact else _SAME_SIZE, own_spread**2):
            yield Sign("updates", "size", f"the updates are {self.size_ratio:.2g} times as large")
        elif self.same_batches:
            ratios = {name: now.change / was.change for name, (was, now) in self._strong.items() if was.is_matrix}
            if odd := [name for name, ratio in ratios.items() if factor(ratio) > _SAME_SIZE_OF_ONE * own_spread]:
                yield Sign("updates", "size", f"the updates of {first_of(odd)} are {ratios[odd[0]]:.2g} times as large")

    def _direction(self, same_rate: bool) -> Iterator[Sign]:
        """It can be compared only from the same start."""
        if any(was.start != now.start for was, now in self.tensors.values()):
            return
        whole = _agreement(self.tensors.values(), least=4 * _ENOUGH)
        each = {name: _agreement([both]) for name, both in self.tensors.items() if both[0].is_matrix}
        # Reversing LoRA's zero matrices reverses the gradient of their partners, which then move as before.
        zeros = [(was, now) for was, now in self.tensors.values() if was.is_matrix and not was.spacing]
        from_zero = _agreement(zeros, least=4 * _ENOUGH)
        if whole < _REVERSED or from_zero < _REVERSED:
            reversed_ = [name for name, both in self.tensors.items() if _agreement([both], least=1) < 0]
        else:
            reversed_ = [name for name, agreement in each.items() if agreement < _ONE_REVERSED and self.same_batches]
        if reversed_:
            yield Sign("updates", "reversed", f"the updates of {first_of(reversed_)} are reversed", is_worse=True)
        elif same_rate and self._is_repeatable:
            least = _AGREEMENT[self.in_float32]
            odd = [name for name, agreement in each.items() if agreement < least and name in self._strong]
            if whole < least or (self.in_float32 and any(each[name] < least / 2 for name in odd)):
                where = first_of(odd or ["the weights"])
                yield Sign("updates", "direction", f"the same batches move {where} in another direction")

    @property
    def _is_repeatable(self) -> bool:
        """Whether the sides had the same rows, and the same dropout masks if any."""
        rows = zip(self.before.rows, self.after.rows, strict=False)
        same_rows = self.before.rows_a_step == self.after.rows_a_step > 0 and all(was == now for was, now in rows)
        draws = self.before.random_draws
        return same_rows and draws == self.after.random_draws and (not draws or self.same_first_loss)


def factor(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def _usual_change(side: Training) -> float:
    """The upper quartile, since half of LoRA's tensors hardly move at first."""
    changes = sorted(own.change for own in side.weights.values() if own.change)
    return changes[len(changes) * 3 // 4] if changes else 0


def _agreement(tensors: Iterable[tuple[Weights, Weights]], least: int = _ENOUGH) -> float:
    """From 1, where all weights move the same way on both sides, to -1. NaN if too few move."""
    signs = [
        pair for was, now in tensors for pair in zip(was.direction, now.direction, strict=False) if "0" not in pair
    ]
    return statistics.fmean(1 if was == now else -1 for was, now in signs) if len(signs) >= least else math.nan
