"""The sections on GPUs, jobs that run together, and scaling."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from fms_perf import units
from fms_perf.report.blocks import Block, Heading, Table
from fms_perf.report.comparisons import IN_FULL
from fms_perf.result.model import GpuFigure, Result

QUANTITIES: dict[str, tuple[str, Callable[[float], str]]] = {
    "utilisation": ("Busy", "{:.0%}".format),
    "memory": ("Memory", units.size),
    "power": ("Power", "{:.0f} W".format),
    "energy_per_token": ("Energy a token", lambda joules: f"{units.number(joules * 1000)} mJ"),
    "temperature": ("Temperature", "{:.0f} °C".format),
    "clock": ("Clock", lambda hertz: f"{hertz / 1e6:.0f} MHz"),
    "throttle": ("Throttled", "{:.0%}".format),
    "xid": ("XID", "{:.0f}".format),
}


def gpus(result: Result) -> Iterator[Block]:
    groups: dict[tuple[str, str, str], dict[str, GpuFigure]] = defaultdict(dict)
    for comparison in result.comparisons if len(result.comparisons) <= IN_FULL else ():
        for figure in comparison.gpu:
            variant = f"{figure.variant} ({units.cell(comparison.cell)})" if comparison.cell else figure.variant
            groups[variant, figure.gpu, figure.source][figure.quantity] = figure
    if not groups:
        return
    shown = [quantity for quantity in QUANTITIES if any(quantity in figures for figures in groups.values())]
    rows = []
    for (variant, gpu, source), figures in groups.items():
        counts = sorted({figure.samples for figure in figures.values()})
        values = [QUANTITIES[q][1](figures[q].value) if q in figures else units.MISSING for q in shown]
        rows.append((variant, short_gpu(gpu), *values, source, "-".join(map(str, counts[:: len(counts) - 1 or 1]))))
    yield Heading("GPUs, over the measured steps")
    yield Table(("Variant", "GPU", *(QUANTITIES[q][0] for q in shown), "Source", "Samples"), rows, brief=16)


def short_gpu(name: str) -> str:
    """The start of a UUID, and whatever follows it."""
    return name[:12] + name[40:] if name.startswith("GPU-") else name


def interference(result: Result) -> Iterator[Block]:
    if not result.interference:
        return
    between = any(entry.against_baseline for entry in result.interference)
    rows = []
    for entry in result.interference:
        slowdown, against = entry.slowdown, entry.against_baseline
        worse = [units.percent(against.change), against.verdict] if against else [units.MISSING] * 2
        rows.append(
            (
                entry.variant + f" ({units.cell(entry.cell)})" * bool(entry.cell),
                f"{entry.jobs} x {entry.model}",
                str(entry.rounds),
                units.duration(slowdown.baseline),
                units.duration(slowdown.candidate),
                units.percent(slowdown.change),
                units.interval(slowdown.interval),
                {"regression": "interfering", "unchanged": "independent"}.get(slowdown.verdict, slowdown.verdict),
                *(worse if between else ()),
            )
        )
    header = ["Variant", "Jobs", "Rounds", "Alone", "Together", "Slowdown", "Interval", "They are"]
    yield from (Heading("Alone and together"), Table(header + ["Against baseline", "Verdict"] * between, rows))


def scaling(result: Result) -> Iterator[Block]:
    rows = [
        (
            entry.variant + f" ({units.cell(entry.cell)})" * bool(entry.cell),
            str(entry.gpus),
            units.number(entry.throughput),
            f"{entry.efficiency:.0%}",
        )
        for entry in result.scaling
    ]
    if rows:
        yield from (Heading("Scaling"), Table(("Variant", "GPUs", "Work a second", "Efficiency"), rows, brief=40))
