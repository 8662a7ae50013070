"""Follows a small sample of each weight tensor through the first updates. Nothing here starts a collective."""

from __future__ import annotations

import math
import re
import sys
import zlib
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from fmsperf import protocol
from fmsperf.protocol import MOST_TENSORS

SAMPLE, POOL = 128, 256
"""Of each of `SAMPLE` stretches of a tensor, the smallest of `POOL` weights is followed. Floats are densest around
zero, so there an update shows that bfloat16 would round away anywhere else."""
_WRAPPERS = re.compile(r"\b(module|_orig_mod|_\w+_wrapped_module|_forward_module|base_layer)\.")
_NEGLIGIBLE = 0.1
"""A change below this share of the tensor's largest has no direction: it is weight decay, or rounding."""


def parameters(model: Any) -> Iterator[tuple[str, Any, Sequence[int]]]:
    """Each with its name outside any wrapper, and its shape before it was sharded."""
    shapes: dict[int, Sequence[int]] = {}
    for module in model.modules():
        if (flat := getattr(vars(module).get("_handle"), "flat_param", None)) is not None:  # FSDP 1
            shapes.update(zip(map(id, flat._params), flat._shapes) if flat._params else {id(flat): [sum(flat._numels)]})
    for name, weights in model.named_parameters():
        yield _WRAPPERS.sub("", name), weights, shapes.get(id(weights), getattr(weights, "ds_shape", weights.shape))


def _local(weights: Any) -> Any:
    """What this rank holds of it, under ZeRO 3 and as a DTensor too. None if that is not plain floats."""
    own = getattr(weights, "ds_tensor", getattr(weights, "_local_tensor", weights))
    if own is None or type(own := own.data) is not sys.modules["torch"].Tensor or own.is_meta:
        return None
    return own if own.is_floating_point() and own.element_size() > 1 and own.numel() else None


def checksum(values: list[float]) -> int:
    return zlib.crc32(array("d", values))


class Sample:
    """Of one tensor. Making it waits for the device, and `read` does not."""

    def __init__(self, weights: Any, own: Any, shape: Sequence[int]) -> None:
        torch = sys.modules["torch"]
        rows = min(SAMPLE, own.numel())
        stretch, row = own.numel() // rows, torch.arange(rows, device="cpu")[:, None]
        # Each stretch begins in another column, since among LoRA's zeros the first is the smallest.
        pool = row * stretch + (torch.arange(min(POOL, stretch), device="cpu") + 37 * row) % stretch
        rounded = own.take(pool.to(own.device)).cpu().bfloat16().float()  # so that any precision picks the same
        smallest = rounded.abs().argmin(1, keepdim=True)
        self._places, self._held = pool.gather(1, smallest).flatten().to(own.device), own.numel()
        self._epsilon = torch.finfo(own.dtype).eps
        self._facts = {
            "count": math.prod(shape),
            "is_matrix": len(shape) > 1,
            "is_shard": own.numel() != math.prod(shape),
            "is_frozen": not weights.requires_grad,
            "start": checksum(rounded.gather(1, smallest).flatten().tolist()),
            "spacing": self._epsilon * float(rounded.abs().median()),
        }
        self._readings: list[Any] = []
        self.read(own)

    def read(self, own: Any) -> None:
        if own is not None and own.numel() == self._held:
            self._readings.append(own.take(self._places.to(own.device)))

    def summary(self, readings: int) -> protocol.Weights | None:
        if len(self._readings) != readings:
            return None
        values = [reading.tolist() for reading in self._readings]
        early, late, whole = (
            [now - was for was, now in zip(values[first], values[last])] for first, last in ((0, 1), (-2, -1), (0, -1))
        )
        return protocol.Weights(
            **self._facts,
            end=checksum(values[-1]),
            sampled_spacing=self._epsilon * _mean_size(values[-1]),
            direction=_signs(early),
            change=_mean_size(whole),
            late_change=_mean_size(late),
            moving=len(late) - _signs(late).count("0"),
        )


def _mean_size(values: list[float]) -> float:
    mean = sum(map(abs, values)) / len(values)
    return float(f"{mean:.4g}") if mean < sys.float_info.max else sys.float_info.max  # which a NaN is not


def _signs(changes: list[float]) -> str:
    least = _NEGLIGIBLE * max(map(abs, changes))
    return "".join("+" if change > least else "-" if change < -least else "0" for change in changes)


class Samples:
    """Of a model. Its parameters are looked up for each reading, since engines replace their storage."""

    def __init__(self, model: Any) -> None:
        self._model, self._readings = model, 1
        found = list(parameters(model))
        if len(found) > MOST_TENSORS:  # Chosen by name, so that both sides follow the same.
            found = [each for each in found if zlib.crc32(each[0].encode()) % 1024 < 1024 * MOST_TENSORS / len(found)]
        self._samples = {
            name: Sample(weights, own, shape) for name, weights, shape in found if (own := _local(weights)) is not None
        }

    def read(self) -> None:
        self._readings += 1
        for name, weights, _ in parameters(self._model):
            if name in self._samples:
                self._samples[name].read(_local(weights))

    def summary(self) -> dict[str, protocol.Weights]:
        found = {name: sample.summary(self._readings) for name, sample in self._samples.items()}
        return {name: weights for name, weights in found.items() if weights}
