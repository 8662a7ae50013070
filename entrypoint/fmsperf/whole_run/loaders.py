"""What a fast-forward does with torch's data loaders and with saving: it names their time, and leaves fetching out."""

from __future__ import annotations

import copy
import functools
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable
from weakref import WeakKeyDictionary, WeakSet

from fmsperf.whole_run import longest

if TYPE_CHECKING:
    from fmsperf.whole_run.fast_forward import FastForward

_SAVING = (("torch", "save"), ("safetensors.torch", "serialize_file"))
_NEEDS = {"_dataset", "_num_yielded"}
"""An iterator without these is left to fetch every batch."""
_left_out: WeakSet[Any] = WeakSet()
"""The iterators that have given a batch without fetching it."""


def watch(run: FastForward) -> None:
    if torch := sys.modules.get("torch"):
        iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        iterator.__next__ = _Draws(run).watched(iterator.__next__)


def watch_saving(run: FastForward) -> None:
    """For a loop that does not say when it makes a checkpoint."""
    thread = threading.get_ident()

    def watched(save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def saved(*args: Any, **kwargs: Any) -> Any:
            result = save(*args, **kwargs)
            if threading.get_ident() == thread:
                run.end_part("checkpoints")
            return result

        return saved

    for module, name in _SAVING:
        with suppress(KeyError, AttributeError):
            setattr(sys.modules[module], name, watched(getattr(sys.modules[module], name)))


class _Draws:
    def __init__(self, run: FastForward) -> None:
        self._run, self._thread = run, threading.get_ident()
        self._training: int | None = None
        """The identity of the dataset that the first steps drew from."""
        self._last: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._has_searched = False

    def watched(self, draw: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(draw)
        def drawn(batches: Any) -> Any:
            if (
                threading.get_ident() != self._thread
                or not self._run.probe.recording
                or not vars(batches).keys() >= _NEEDS
            ):
                return draw(batches)
            self._training = self._training or id(batches._dataset)
            return self._draw(draw, batches) if id(batches._dataset) == self._training else draw(batches)

        return drawn

    def _draw(self, draw: Callable[[Any], Any], batches: Any) -> Any:
        run, is_first = self._run, not batches._num_yielded
        # A stream's end shows only by fetching it.
        length = None if run.is_fetching or longest.is_stream(batches._dataset) else _length(batches)
        if length and batches._num_yielded >= length and batches in _left_out:
            _left_out.discard(batches)
            raise StopIteration
        if length and not (is_first or run.is_real) and batches in self._last:
            _left_out.add(batches)
            run.has_left_out = True
            batches._num_yielded += 1
            worst = self._with_the_longest_row(batches)
            return copy.copy(self._last[batches]) if worst is None else worst
        batch = draw(batches)
        if length:
            self._last[batches] = copy.copy(batch)
        if is_first:
            run.end_part("epoch_turns")
        return batch

    def _with_the_longest_row(self, batches: Any) -> Any:
        """Once, since the batches that are not fetched may hold the one that sets the peak of memory."""
        if self._has_searched:
            return None
        self._has_searched, start = True, self._run.clock()
        batch = longest.batch(batches, self._run.step_time * (self._run.planned or self._run.step))
        self._run.charge(start - self._run.clock())
        return batch


def _length(batches: Any) -> int | None:
    with suppress(TypeError):
        return len(batches)
    return None
