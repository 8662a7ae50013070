"""How many pods of a kind the nodes and quotas could ever hold. Every doubt counts in favour of fitting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal

from fms_perf.backends.kube.resources import Object, label


def amounts(quantities: Mapping[str, object] | None) -> dict[str, Decimal]:
    parsed = {}
    for name, text in (quantities or {}).items():
        from kubernetes.utils import parse_quantity  # not before, since `render` must not load a client

        try:
            parsed[name] = parse_quantity(text)
        except ValueError, TypeError:
            continue  # the server will refuse it, and say why
    return parsed


def unscoped(quotas: Sequence[Object]) -> list[Object]:
    """Those that count every pod."""
    return [quota for quota in quotas if not quota["spec"].get("scopes") and not quota["spec"].get("scopeSelector")]


def _needs(pod: Object) -> dict[str, Decimal]:
    total = {"pods": Decimal(1)}
    for container in pod["spec"]["containers"]:
        asked = container.get("resources") or {}
        for name, amount in (amounts(asked.get("limits")) | amounts(asked.get("requests"))).items():
            total[name] = total.get(name, 0) + amount
    return {name: amount for name, amount in total.items() if amount}


def room(pod: Object, nodes: list[Object]) -> int:
    """How many of these pods the nodes would hold if they were empty."""
    wanted, needs = pod["spec"].get("nodeSelector") or {}, _needs(pod)
    eligible = [node for node in nodes if all(label(node, key) == value for key, value in wanted.items())]
    offers = [amounts(node["status"].get("allocatable")) for node in eligible]
    return sum(min(int(offer.get(name, 0) // amount) for name, amount in needs.items()) for offer in offers)


def shortfall(pods: list[Object], nodes: list[Object] | None, quotas: list[Object]) -> str | None:
    """Why these pods could never all run at once. `nodes` is None if they are not known."""
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(_needs(pod))
    for quota in unscoped(quotas):
        for name, limit in amounts(quota["spec"].get("hard")).items():
            if (needed := total[name.removeprefix("requests.")]) > limit:
                allowed = f"the quota {quota['metadata']['name']} allows {quantity(name, limit)}"
                return f"they need {quantity(name, needed)} {name}, and {allowed}"
    if nodes is not None and len({str(_needs(pod)) for pod in pods}) == 1 and (fit := room(pods[0], nodes)) < len(pods):
        each = ", ".join(f"{quantity(name, n)} {name}" for name, n in _needs(pods[0]).items() if name != "pods")
        return f"they are {len(pods)} pods{f' of {each} each' if each else ''}, and the nodes have room for {fit}"
    return None


def quantity(name: str, amount: Decimal | int) -> str:
    """An amount of a resource as Kubernetes writes it. It is rounded down, so that it stays under a bound."""
    if not name.endswith(("memory", "storage")):
        return str(int(amount)) if amount % 1 == 0 else f"{int(amount * 1000)}m"
    unit, size = next(pair for pair in (("Gi", 2**30), ("Mi", 2**20), ("", 1)) if int(amount) % pair[1] == 0)
    return f"{int(amount) // size}{unit}"
