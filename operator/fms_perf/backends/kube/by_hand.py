"""Jobs that the user applies. Each one's ConfigMap says what it is a trial of, so that it can be collected later."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from fms_perf.backends.kube import manifests
from fms_perf.backends.kube.resources import Object
from fms_perf.plan.launch import FIRST_SEED, Launch
from fms_perf.spec.benchmark import Benchmark
from fms_perf.spec.matrix import Cell
from fms_perf.trial import Record, Slot

log = logging.getLogger(__name__)

TICKET = "trial.json"
_APPLY_LIMIT = 255 * 1024
"""`apply` copies an object into an annotation, and those may hold 256 KiB."""


class Ticket(Record):
    benchmark: dict[str, Any]
    slot: Slot
    image: str | None
    steps: int | None
    nodes: int
    gpus: int
    """Over all nodes."""

    @property
    def backend(self) -> str:
        return str(self.benchmark["spec"].get("backend", "pytorchjob"))

    @property
    def setting(self) -> str:
        """The same for jobs that differ only in their variant, even if they were rendered one at a time."""
        return json.dumps(self.benchmark | {"spec": self.benchmark["spec"] | {"variants": None}}, sort_keys=True)

    @property
    def variant(self) -> tuple[int, dict[str, Any]]:
        """Its position and its fields."""
        variants = self.benchmark["spec"]["variants"]
        return next((i, variant) for i, variant in enumerate(variants) if variant["name"] == self.slot.variant)


def launches(cells: Sequence[Cell], runs: int) -> Iterator[Launch]:
    """Every job, in the order to apply them: that of the variants turns from run to run, as in paired trials."""
    for cell in filter(lambda cell: cell.runs, cells):
        spec, rule = cell.spec, cell.spec.decision
        jobs = [(name, member) for name, member in spec.members() for _ in range(member.count)]
        for run in range(runs):
            turn = run % len(spec.variants)
            for variant in spec.variants[turn:] + spec.variants[:turn]:
                for index, (name, member) in enumerate(jobs):
                    changes = {"model": member.model or spec.workload.model, "args": spec.workload.args | member.args}
                    yield Launch(
                        Slot(variant=variant.name, cell=cell.index, stage=name * (len(jobs) > 1), pair=run, job=index),
                        spec.model_copy(update={"workload": spec.workload.model_copy(update=changes)}),
                        variant,
                        steps=None if rule.full else rule.steps,
                        seed=FIRST_SEED + run,
                    )


def render(benchmark: Benchmark, launch: Launch) -> list[Object]:
    """The same settings always give the same name, so applying them twice starts nothing new."""
    workload, name = launch.workload, benchmark.metadata.name
    ticket = Ticket(
        benchmark=benchmark.document(),
        slot=launch.slot,
        image=launch.image,
        steps=launch.steps,
        nodes=workload.nodes,
        gpus=workload.gpus * workload.nodes,
    )
    identity = hashlib.sha256((ticket.setting + launch.variant.model_dump_json()).encode()).hexdigest()
    built = manifests.build(launch.job_name(name, identity), launch, manifests.Origin(name))
    built.children[0]["data"] = {TICKET: ticket.model_dump_json() + "\n", **built.children[0]["data"]}
    if len(json.dumps(built.children[0])) > _APPLY_LIMIT:
        log.warning("The workload is too large for a plain `oc apply`. Use `oc apply --server-side -f -`.")
    return built.objects
