"""What a maintainer needs besides the cause: the versions, and a script that needs nothing of the author's."""

import shlex
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from fms_perf.report.blocks import Block, Code, Heading, Paragraph
from fms_perf.report.causes import explained
from fms_perf.report.comparisons import differing
from fms_perf.result.cause import Setup
from fms_perf.result.model import Result

_IN_A_STEP = {"step_time", "gpu_memory", "host_memory"}
_IMPORTED = ("torch", "transformers", "accelerate", "trl", "datasets")
_USUAL_TOKENS = 128


def blocks(result: Result) -> Iterator[Block]:
    """Only for a regression between two sets of packages."""
    for comparison in explained(result)[:1]:
        if not (setup := comparison.setup) or not comparison.packages.keys() & setup.versions.keys():
            return
        shown = {name: pair for name, pair in setup.versions.items() if name in _IMPORTED or pair[0] != pair[1]}
        yield Heading("For a bug report")
        yield differing("Package", shown)
        if any(comparison.metrics[name].verdict == "regression" for name in _IN_A_STEP & comparison.metrics.keys()):
            yield Paragraph(
                "This script has the job's batch shape and precision, with random weights and tokens. It was not among "
                "the measured runs, so run it once before you file the report."
            )
            yield Code(script(setup))
            yield Code("\n".join(_commands(shown)))


def script(setup: Setup) -> str:
    templates = Environment(undefined=StrictUndefined, trim_blocks=True)
    templates.filters["python"] = repr
    source = (files("fms_perf") / "templates" / "report" / "reproduce.py.j2").read_text()
    return templates.from_string(source).render(dict(setup) | {"tokens": setup.tokens or _USUAL_TOKENS})


def _commands(versions: dict[str, tuple[str | None, str | None]]) -> Iterator[str]:
    for side, name in enumerate(("baseline", "candidate")):
        # A local part, such as +cu124, names a build that PyPI does not have.
        pins = [f"{package}=={str(pair[side]).partition('+')[0]}" for package, pair in versions.items() if pair[side]]
        yield f"uv run --no-project --with {shlex.quote(','.join(pins))} reproduce.py  # {name}"
