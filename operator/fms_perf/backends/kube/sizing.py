"""The CPU, memory and disk that a pod asks for, where the user does not say.

It always has requests, so that neighbours cannot starve it. It has a limit only where the namespace would refuse a pod
without one, or would set a small one itself: a limit throttles or kills a job that needs more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from fms_perf.backends.kube.capacity import amounts, quantity, unscoped
from fms_perf.backends.kube.resources import Object

_GIB = 2**30
_DISK = "ephemeral-storage"
_PER_GPU = {"cpu": (2, 8), "memory": (8 * _GIB, 64 * _GIB), _DISK: (0, 200 * _GIB)}
"""The request, which fits the smallest GPU machines of the clouds, and the limit. The disk must hold a checkpoint."""


@dataclass(frozen=True)
class Bounds:
    """What a namespace allows."""

    limit_ranges: Sequence[Object] = ()
    quotas: Sequence[Object] = ()
    pods_at_once: int = 1

    def rules(self, field: str, name: str) -> list[Decimal]:
        """What the LimitRanges say of a resource under `min`, `max`, `default` or `maxLimitRequestRatio`."""
        entries = [entry for item in self.limit_ranges for entry in item["spec"]["limits"]]
        stated = [amounts(entry.get(field)) for entry in entries if entry["type"] in ("Container", "Pod")]
        return [values[name] for values in stated if name in values]

    def shares(self, *keys: str) -> list[Decimal]:
        """A pod's part of each quota on these. Half is left for whatever else runs in the namespace."""
        totals = [amounts(quota["spec"].get("hard")) for quota in unscoped(self.quotas)]
        return [total[key] / 2 / self.pods_at_once for total in totals for key in keys if key in total]

    def counts(self, *keys: str) -> bool:
        """Whether a quota counts any of these, and so refuses a pod that does not state it."""
        return any(key in quota["spec"].get("hard", {}) for quota in self.quotas for key in keys)


def defaults(gpus: int, stated: Object, bounds: Bounds) -> Object:
    """The `requests` and `limits` to add to those that the user has stated."""
    added: Object = {"requests": {}, "limits": {}}
    for name, per_gpu in _PER_GPU.items():
        own_request, own_limit = stated["requests"].get(name), stated["limits"].get(name)
        ratios = bounds.rules("maxLimitRequestRatio", name)
        needs_limit = bool(bounds.rules("default", name) or bounds.rules("max", name) or ratios)
        needs_limit |= bounds.counts(f"limits.{name}")
        if own_limit is not None or (name == _DISK and not needs_limit):
            continue  # Kubernetes makes the request equal to a limit that stands alone
        wanted, roomy = (Decimal(amount * max(1, gpus)) for amount in per_gpu)
        wanted = wanted or Decimal(_GIB if ratios else 0)  # no limit is a multiple of nothing
        ceilings = bounds.rules("max", name) + bounds.shares(f"limits.{name}")
        request = max([min([wanted, *ceilings, *bounds.shares(name, f"requests.{name}")]), *bounds.rules("min", name)])
        if own_request is None:
            added["requests"][name] = quantity(name, request)
        if needs_limit:
            request = amounts({name: own_request or added["requests"].get(name)}).get(name, request)
            limit = min([max([roomy, *bounds.rules("default", name)]), *ceilings, *(request * r for r in ratios)])
            added["limits"][name] = quantity(name, max(limit, request))
    return added


def listed(limits: Object) -> str:
    """As in `6 cpu, 50Gi memory`, without the devices."""
    return ", ".join(f"{amount} {name}" for name, amount in limits.items() if "/" not in name)
