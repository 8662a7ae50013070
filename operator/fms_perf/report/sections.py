"""The order of a report's sections, for every format."""

from collections.abc import Iterator, Sequence

from fms_perf.report import causes, cells, comparisons, devices, profiles, ran, ranking, rows, training
from fms_perf.report.blocks import Block, Code, Heading
from fms_perf.report.headline import headline
from fms_perf.result.model import Result


def summary(result: Result) -> Iterator[Block]:
    """What a reader must see."""
    if verdict := headline(result):
        yield verdict
    yield from causes.leading(result)
    yield from training.blocks(result)
    yield from rows.blocks(result)
    yield from ranking.blocks(result)
    yield from comparisons.metrics(result)
    yield from devices.interference(result)
    yield from comparisons.findings(result)


def details(result: Result) -> Iterator[Block]:
    yield from causes.blocks(result)
    yield from ran.blocks(result.ran)
    yield from devices.scaling(result)
    yield from cells.blocks(result)
    yield from comparisons.what_differs(result)
    yield from profiles.blocks(result)
    yield from devices.gpus(result)


def reproduction(result: Result) -> Sequence[Block]:
    """What a reader who was not there needs to run it again."""
    if not result.command or result.kind == "sweep":  # whose set-up block has it
        return []
    images = {
        f"# {name} was {image}": None
        for comparison in result.comparisons
        for name, image in zip((comparison.baseline, comparison.candidate), comparison.images, strict=True)
        if image and image != name and "\n" not in name
    }
    again = f"fms-perf run -f RESULTS/{result.name}/{result.run}/benchmark.json"
    is_partial = "***" in result.command or any("files" in facts for facts in result.ran.values())
    files = [f"# Its command and files are stored with the run: {again}"] * bool(result.run and is_partial)
    return [Heading("To reproduce"), Code("\n".join([*images, *files, result.command]))]
