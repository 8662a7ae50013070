"""The section that says where the added time went."""

from collections.abc import Iterator

from fms_perf import units
from fms_perf.report.blocks import Block, Code, Heading, Paragraph, Table
from fms_perf.result.model import Result
from fms_perf.result.profile import Cost, Hotspot, ProfileDiff

_TIMES = ("Baseline", "Candidate", "Added")
_FUNCTIONS_WITH_SOURCE = 3


def blocks(result: Result) -> list[Block]:
    section: list[Block] = []
    for comparison in result.comparisons:
        if comparison.profile:
            cell = f" ({units.cell(comparison.cell)})" if comparison.cell else ""
            section.append(Heading(f"Where the time went in {comparison.candidate}{cell}"))
            section += _profile(comparison.profile)
    return section


def _profile(profile: ProfileDiff) -> Iterator[Block]:
    if profile.step.added <= 0:
        yield Paragraph("The candidate was not slower in the one profiled pair, so this may not show the cause.")
    yield from map(Paragraph, profile.changes)
    yield Table(("A step", *_TIMES), [(cost.name, *_times(cost)) for cost in (*profile.phases, profile.step)])
    if profile.functions:
        yield Table(
            ("Function", "File", "Phase", *_TIMES),
            [(top.name + " (new)" * top.new, top.file, top.phase, *_times(top)) for top in profile.functions],
            brief=5,
        )
        yield Code("\n".join(line for top in profile.functions[:_FUNCTIONS_WITH_SOURCE] for line in _source(top)))
    if busy := profile.gpu_busy:
        yield Paragraph(
            f"The GPU was busy for {units.duration(busy.baseline)} a step, and now for "
            f"{units.duration(busy.candidate)}. That time counts against the lines that launched its kernels."
        )
    if profile.operators:
        rows = [(op.name, "GPU" if op.where == "gpu" else "host", *_times(op)) for op in profile.operators]
        yield Table(("Operator", "On", *_TIMES), rows, brief=5)
    if profile.allocator:
        counts = [(cost.name, units.number(cost.baseline), units.number(cost.candidate)) for cost in profile.allocator]
        yield Table(("CUDA allocator, a step", *_TIMES[:2]), counts)


def _times(cost: Cost) -> tuple[str, str, str]:
    return units.duration(cost.baseline), units.duration(cost.candidate), _added(cost)


def _added(cost: Cost) -> str:
    return "+" * (cost.added > 0) + units.duration(cost.added)


def _source(function: Hotspot) -> Iterator[str]:
    for line in function.lines:
        yield f"{function.file}:{line.number}  {_added(line)}" + (f"  in {line.inside}" if line.inside else "")
        if line.name:
            yield f"    {line.name}"
