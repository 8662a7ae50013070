"""How many pods of a kind the nodes and quotas could ever hold. Every doubt counts in favour of fitting."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from fms_perf.backends.kube.resources import Object, label


def _amounts(quantities: Mapping[str, object] | None) -> dict[str, Decimal]:
    from kubernetes.utils import parse_quantity

    amounts = {}
    for name, quantity in (quantities or {}).items():
        try:
            amounts[name] = parse_quantity(quantity)
        except (ValueError, TypeError):
            continue  # the server will refuse it, and say why
    return amounts


def _needs(pod: Object) -> dict[str, Decimal]:
    total = {"pods": Decimal(1)}
    for container in pod["spec"]["containers"]:
        asked = container.get("resources") or {}
        for name, amount in (_amounts(asked.get("limits")) | _amounts(asked.get("requests"))).items():
            total[name] = total.get(name, 0) + amount
    return {name: amount for name, amount in total.items() if amount}


def room(pod: Object, nodes: list[Object]) -> int:
    """How many of these pods the nodes would hold if they were empty."""
    wanted, needs = pod["spec"].get("nodeSelector") or {}, _needs(pod)
    eligible = [node for node in nodes if all(label(node, key) == value for key, value in wanted.items())]
    offers = [_amounts(node["status"].get("allocatable")) for node in eligible]
    return sum(min(int(offer.get(name, 0) // amount) for name, amount in needs.items()) for offer in offers)


def shortfall(pods: list[Object], nodes: list[Object] | None, quotas: list[Object]) -> str | None:
    """Why these pods could never all run at once. `nodes` is None if they are not known."""
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(_needs(pod))
    for quota in quotas:
        if not quota["spec"].get("scopes") and not quota["spec"].get("scopeSelector"):
            for name, limit in _amounts(quota["spec"].get("hard")).items():
                if (needed := total[name.removeprefix("requests.")]) > limit:
                    return f"they need {needed:g} {name}, and the quota {quota['metadata']['name']} allows {limit:g}"
    if nodes is not None and len({str(_needs(pod)) for pod in pods}) == 1 and (fit := room(pods[0], nodes)) < len(pods):
        each = ", ".join(f"{amount:g} {name}" for name, amount in _needs(pods[0]).items() if name != "pods")
        return f"they are {len(pods)} pods{f' of {each} each' if each else ''}, and the nodes have room for {fit}"
    return None
