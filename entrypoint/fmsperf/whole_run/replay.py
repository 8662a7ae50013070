"""The result of a call that is skipped: that of the last real call, resized to fit the new arguments."""

from __future__ import annotations

import copy
import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Callable

Shapes = list[tuple[int, ...]]
Rule = Callable[[Shapes], int]
"""The length of one dimension of a result, from the shapes of the arguments."""
_MOST_FILLED = 2**20
"""A result with more elements is a view of a single one, which costs no time but cannot be changed in place."""
_PLAIN_VALUES = (bool, int, float, str, type(None))


def shapes_in(value: Any) -> Shapes:
    """Of the tensors in nested arguments, in order."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [] if value and isinstance(value[0], str) else [shape for item in value for shape in shapes_in(item)]
    return [tuple(value.shape)] if hasattr(type(value), "numel") or "numel" in getattr(value, "__dict__", ()) else []


def size_of(shapes: Shapes) -> int:
    """The elements of the largest tensor. For a batch of text, these are its tokens with padding."""
    return max(map(math.prod, shapes), default=0)


class Replay:
    """Holds one element of each tensor, so it adds nothing to the memory that is measured."""

    def __init__(self) -> None:
        self._result: Any = None
        self._tensors: list[_Tensor] = []
        self._dimensions: list[int] | None = None

    def learn(self, shapes: Shapes, result: Any) -> None:
        """A result that cannot be taken apart is never replayed, so its call stays real."""
        earlier, self._tensors = self._tensors if self.fits(shapes) else [], []

        def kept(value: Any) -> Any:
            if not isinstance(value, sys.modules["torch"].Tensor):
                return value if isinstance(value, _PLAIN_VALUES) else None  # such as a cache of keys and values
            place = len(self._tensors)
            self._tensors.append(_Tensor(value, shapes, earlier[place] if place < len(earlier) else None))
            return self._tensors[-1]

        self._dimensions = None
        with suppress(Exception):
            self._result, self._dimensions = _mapped(result, kept), list(map(len, shapes))

    def fits(self, shapes: Shapes) -> bool:
        return self._dimensions == list(map(len, shapes))

    def result(self, shapes: Shapes) -> Any:
        return _mapped(self._result, lambda value: value.resized(shapes) if isinstance(value, _Tensor) else value)


class _Tensor:
    def __init__(self, real: Any, shapes: Shapes, earlier: _Tensor | None) -> None:
        last = real.detach()[(-1,) * real.dim()] if real.numel() else real.new_zeros(())
        self._element = last.clone().requires_grad_(real.requires_grad)
        self._rules = [list(_rules(place, length, shapes)) for place, length in enumerate(real.shape)]
        if earlier and len(earlier._rules) == real.dim():
            for place, rules in enumerate(earlier._rules):
                self._rules[place] = [rule for rule in rules if rule(shapes) == real.shape[place]] or self._rules[place]

    def resized(self, shapes: Shapes) -> Any:
        view = self._element.expand([rules[0](shapes) for rules in self._rules])
        return view if view.numel() > _MOST_FILLED else view.clone()


def _rules(place: int, length: int, shapes: Shapes) -> Iterator[Rule]:
    """All that would explain this length, the likeliest first. Later calls rule out the wrong ones."""

    def dimension(tensor: int, index: int) -> Rule:
        offset = length - shapes[tensor][index]
        return lambda new: new[tensor][index] + offset

    places = [(tensor, index) for tensor, shape in enumerate(shapes) for index in range(len(shape))]
    yield from (
        dimension(tensor, index) for tensor, index in places if (index, shapes[tensor][index]) == (place, length)
    )
    yield lambda _: length
    yield from (dimension(*each) for each in places)
    if size_of(shapes) == length:
        yield size_of


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        items = {key: _mapped(item, change) for key, item in value.items()}
        return type(value)(**items) if dataclasses.is_dataclass(value) else items  # as a ModelOutput is both
    if isinstance(value, (list, tuple)):
        parts = [_mapped(item, change) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value):
        twin = copy.copy(value)
        vars(twin).update(_mapped(vars(value), change))
        return twin
    return change(value)
