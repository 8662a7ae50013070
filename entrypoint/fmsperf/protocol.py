"""What fms-perf and a trial tell each other: settings and variables go in, and records come out.

Both ends import this one file, so it needs only the standard library of Python 3.9. A record is a marked line of JSON
in the trial's log. Stored logs must stay readable, so nothing here is renamed, and a new field has a default.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict

METHOD = 1
"""Raise it when the probe comes to measure something differently, so that older figures are not compared with it."""
MARK = "@fms-perf "
SIDE_PREFIX, SIDE_MARK = "@fms-perf-side-", "@fms-perf-record "
"""In a job that sides share, each line has the prefix and its side's number. A side's records get a mark of their own,
so that nothing takes the end of a side for the job's."""
LONGEST_LINE = 4000
"""A write to a pipe is atomic up to 4,096 bytes, so longer records go in pieces."""
BEFORE_THE_MODEL = 0
"""In `pauses`, the pause before the model is loaded."""
REAL_VOLUMES, WRITABLE_VOLUMES = "/fms-perf/real", "/fms-perf/writable"
"""Below these, a pod has each mirrored volume under its number. The second serves to make and remove the mirror."""
CHECKED_STEPS = 4
"""So many steps are repeated to learn whether new shapes cost time. If they do, all the measured steps are."""
MOST_TENSORS = 1024
"""Of a model with more, about so many are followed through the first updates."""
PARTS = (
    *("data_preparation", "later_steps", "batch_sizes", "worst_batch", "data_loading", "other_work"),
    *("evaluation", "checkpoints", "epoch_turns", "final_save"),
)
"""What a whole run takes beyond its start-up and the pace of its timed steps."""
OUTSIDE_ALLOCATOR = "outside_allocator"
"""A part that takes no time. Its GPU memory is not a peak, and comes on top of the highest one."""


def rare_steps(shapes: Sequence[Sequence[int]]) -> set[int]:
    """Of steps with these micro-batches, the few with one of over 2.5 times the usual size. One that falls among a
    few timed steps would count far above its share, so they are all priced by the fast-forward instead."""
    largest = [max(sizes, default=0) for sizes in shapes]
    usual = sorted(largest)[len(largest) // 2] if largest else 0
    rare = {step for step, size in enumerate(largest) if size > 2.5 * usual}
    return rare if len(rare) <= len(shapes) / 10 else set()


class Variable:
    """The environment variables of a trial."""

    # From the backend to the supervisor.
    WORK = "FMS_PERF_WORK"  # the folder for scratch files
    CACHE = "FMS_PERF_CACHE"  # the folder of downloads that trials share
    OVERLAY = "FMS_PERF_OVERLAY"  # the folder of packages that lie over the image's
    GATE = "FMS_PERF_GATE"  # the file that tells when the jobs of a concurrent round go on
    PARENT = "FMS_PERF_PARENT"  # the process with which the trial ends
    HEARTBEAT = "FMS_PERF_HEARTBEAT"  # the file that changes for as long as fms-perf lives
    HEARTBEAT_PATIENCE = "FMS_PERF_HEARTBEAT_PATIENCE"  # in seconds
    HOLD = "FMS_PERF_HOLD"  # the seconds from its start for which a failed trial is kept for debugging
    LAUNCHER = "FMS_PERF_LAUNCHER"  # the path of fms-hf-tuning's launcher
    MIRRORS = "FMS_PERF_MIRRORS"  # in a pod, as JSON: the trial's folder on volumes, and what is mounted of each
    # From the user.
    ALLOW = "FMS_PERF_ALLOW"  # the folders and hosts that a trial may change, with commas between them, or `all`
    PATIENCE = "FMS_PERF_PATIENCE"  # the least seconds without progress after which a trial is ended
    # From the supervisor to the training processes.
    CONFINED = "FMS_PERF_CONFINED"  # set if the trial is
    MEETING = "FMS_PERF_MEETING"  # the address and port of the trial's first node, and this node's rank
    SETTINGS = "FMS_PERF_SETTINGS"  # the file of the prepared settings
    CHANNEL = "FMS_PERF_CHANNEL"  # the named pipe for records
    STARTED = "FMS_PERF_STARTED"  # when the command was started
    PROCESSES = "FMS_PERF_PROCESSES"  # the training processes over all nodes
    TURN = "FMS_PERF_TURN"  # the file with the number of turns that this side has been given
    # From an experiment's variant to the training processes.
    ARGUMENTS = "FMS_PERF_ARGUMENTS"  # Trainer arguments to override, as JSON; a dotted name reaches into a setting


class Workload(TypedDict):
    """A Benchmark's `workload`, whose reference describes these."""

    trainer: str
    command: list[str]
    model: Any
    modelConfig: dict[str, Any]
    randomWeights: bool
    dataset: dict[str, Any]
    args: dict[str, Any]
    env: dict[str, str]
    files: dict[str, str]
    origin: str | None
    gpus: int
    nodes: int
    skipTrainIterationRange: list[str]


@dataclass(frozen=True)
class Side:
    """What sets one of the variants that share a job apart."""

    args: dict[str, Any]
    env: dict[str, str]
    packages: list[str]
    pauses: list[int]
    needs_room: float = 0
    python: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    """The part of a dataset that was written for a trial."""

    rows: int
    of: int
    steps_an_epoch: int
    """Of the whole dataset."""


@dataclass(frozen=True)
class Settings:
    workload: Workload
    packages: list[str] = field(default_factory=list)
    """To lay over the image."""
    compared: list[str] = field(default_factory=list)
    """The packages of which to report whether they were imported."""
    steps: int | None = None
    """The optimizer steps to time. None times them all."""
    seed: int = 42
    gate: int | None = None
    """In a concurrent round, the step after which to wait for the other jobs."""
    profile: list[str] = field(default_factory=list)
    whole_run: bool = False
    """After the timed steps, run on to the program's end with the arithmetic skipped."""
    real_steps: list[int] = field(default_factory=list)
    """Nothing is skipped around these."""
    seconds_allowed: float = 0
    """For running on, where that is more than the probe would allow."""
    repeat: list[int] = field(default_factory=list)
    """The steps whose batches are trained on a second time."""
    pauses: list[int] = field(default_factory=list)
    """The steps after which the other sides have their turns."""
    needs_room: float = 0
    """If set, it pauses only with so much free memory, as a multiple of its own."""
    sides: list[Side] = field(default_factory=list)

    # The supervisor makes a copy with these for the training processes.
    folder: str = ""
    output: str = ""
    model: str = ""
    prefix: str = ""
    """Of the supervisor's Python."""
    entrypoint: int = 0
    """The supervisor's process."""
    on_gpus: bool = False
    compute_capability: int | None = None
    has_flash_attention: bool = False
    realistic: bool = False
    """The default model has its size for a GPU."""
    sample: Sample | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: bytes) -> Settings:
        fields = json.loads(text)
        sides, sample = [Side(**side) for side in fields.get("sides", ())], fields.get("sample")
        return cls(**{**fields, "sides": sides, "sample": sample and Sample(**sample)})


KINDS: dict[str, type[Record]] = {}


class Record:
    kind: ClassVar[str]
    n = 0
    """Its number in the log, once it has been parsed from there."""

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls

    def to_json(self, **more: Any) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None and name != "n"}
        return json.dumps({"kind": self.kind, **given, **more}, default=vars)


def parse(line: str) -> Record | None:
    """The record on a line of a log. None if it has none that is whole and known. Its values are not validated."""
    if MARK not in line:
        return None
    try:
        fields = json.loads(line.partition(MARK)[2])
        kind: Any = KINDS[fields["kind"]]
        record: Record = kind(**{name: value for name, value in fields.items() if name in kind.__dataclass_fields__})
        record.n = int(fields.get("n", 0))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return record


# From the supervisor.


@dataclass
class Start(Record, kind="start"):
    time: float
    method: int = 0


@dataclass
class Prepared(Record, kind="prepared"):
    node: int
    phases: dict[str, float]


@dataclass
class Gpu(Record, kind="gpu"):
    gpu: str
    time: float
    values: dict[str, float]


@dataclass
class Waiting(Record, kind="waiting"):
    """All ranks of this node are at the gate."""


@dataclass
class Done(Record, kind="done"):
    """All ranks of this node have been measured."""


@dataclass
class Standstill(Record, kind="standstill"):
    """One of several nodes makes no progress, which may be because it waits for another."""

    message: str | None = None
    """None once it goes on."""


@dataclass
class Abandoned(Record, kind="abandoned"):
    """The heartbeat of fms-perf has stopped."""


@dataclass
class Exit(Record, kind="exit"):
    code: int


# From any process.


@dataclass
class Piece(Record, kind="part"):
    """Of a record that is too long for one line."""

    of: str
    index: int
    count: int
    text: str


@dataclass
class Failed(Record, kind="failure"):
    outcome: str
    message: str


@dataclass
class Note(Record, kind="note"):
    topic: str
    message: str


@dataclass
class Environment(Record, kind="environment"):
    environment: dict[str, Any]


@dataclass
class Packages(Record, kind="packages"):
    packages: dict[str, str]
    trainer: bool = False
    """They are those of the training process, whose Python is not the supervisor's."""


@dataclass
class Ran(Record, kind="ran"):
    ran: dict[str, str]


@dataclass
class Imported(Record, kind="imported"):
    imported: dict[str, bool]


@dataclass
class Metrics(Record, kind="metrics"):
    metrics: dict[str, float]


@dataclass
class Attached(Record, kind="attached"):
    patch: str
    error: str | None = None


# From the probe.


@dataclass
class Arguments(Record, kind="arguments"):
    arguments: dict[str, Any]


@dataclass
class Begin(Record, kind="begin"):
    rank: int
    world: int
    device: str
    time: float
    phases: dict[str, float]
    planned_steps: int | None = None
    pid: int = 0


@dataclass
class Step(Record, kind="step"):
    """`Rank` in fms-perf's `trial` describes these figures, and those of `Peaks`."""

    rank: int
    step: int
    seconds: float
    ended: float
    compute_seconds: float
    padded_tokens: int
    tokens: int | None = None
    loss: float | None = None
    shapes: list[int] | None = None
    sections: list[float] | None = None
    host_memory: int | None = None
    gpu_memory: int | None = None
    in_use: int | None = None


@dataclass
class Repeated(Record, kind="repeated"):
    rank: int
    step: int
    seconds: float
    own_seconds: float
    """Without the time in the run queue."""


@dataclass(frozen=True)
class Weights:
    """What became of a sample of one tensor in the first steps."""

    count: int
    """Of its elements, over all shards."""
    is_matrix: bool
    is_shard: bool
    is_frozen: bool
    start: int
    end: int
    """Checksums. The first is the same in any precision."""
    spacing: float
    sampled_spacing: float
    """Between neighbouring floats of its type: around a typical weight, and around those of the sample."""
    direction: str
    """Of each weight's first updates: `+`, `-`, or `0` for next to none."""
    change: float
    late_change: float
    """Mean sizes: over all the steps, and over the last of them."""
    moving: int
    """The weights that have a direction in those last steps."""


class Row(NamedTuple):
    tokens: int
    labels: int | None
    """The tokens that are trained on."""
    checksum: int
    mark: int
    """The least checksum of any few tokens in it, which a row mostly keeps when it is edited."""


@dataclass
class Training(Record, kind="training"):
    """What the first steps were fed, and what they did to the weights."""

    rank: int
    steps: int
    weights: dict[str, Weights]
    rows: list[Row]
    rows_a_step: float
    random_draws: int
    """A checksum of the random generators' states. 0 if the steps drew nothing from them."""
    rate: float
    """The mean learning rate of these steps."""
    schedule: list[float]
    """The learning rate at even intervals over the whole run, where that is known."""
    options: dict[str, Any]
    """The optimizer's, for most of the weights."""
    asked: dict[str, int]
    """A checksum of each of the user's `args`."""
    drifted: list[str] = field(default_factory=list)
    """Once the ranks' records are merged: the tensors whose copies differ between them."""


@dataclass
class Peaks(Record, kind="peaks"):
    rank: int
    peak_host_memory: int | None = None
    children_memory: int = 0
    peak_gpu_memory: int | None = None
    peak_gpu_reserved: int | None = None
    spare_host_memory: int | None = None
    helper_share: float | None = None
    loader_pace: float | None = None
    allocator: dict[str, int] = field(default_factory=dict)
    compilations: int | None = None


@dataclass
class Part(Record, kind="rehearsed"):
    """What the full run spends on one of its parts, and the peaks of memory that this part raised."""

    rank: int
    part: str
    count: int = 0
    seconds: float = 0
    peak_host_memory: int | None = None
    peak_gpu_memory: int | None = None
    shape: int | None = None


@dataclass
class FastForward(Record, kind="fast-forward"):
    """The timed steps are over, and the rank runs on."""

    rank: int


@dataclass
class Covered(Record, kind="covered"):
    """How running on went. `Coverage` in fms-perf's `trial` describes it."""

    rank: int
    steps: int
    end: Literal["ended", "cut", "failed", "skipped"]
    stopped_early: bool = False
    peak_gpu_reserved: int | None = None


@dataclass
class NotCovered(Record, kind="not_covered"):
    what: str


@dataclass
class Profile(Record, kind="profile"):
    profile: dict[str, Any]


@dataclass
class Pause(Record, kind="pause"):
    rank: int
    world: int
    after: int


@dataclass
class AtGate(Record, kind="gate"):
    rank: int


@dataclass
class End(Record, kind="end"):
    rank: int
    steps: int
    conclusive: bool
    """Nothing that the process does afterwards is part of the trial."""


@dataclass
class Parked(Record, kind="parked"):
    """It waits to be killed."""

    rank: int


@dataclass
class Detached(Record, kind="detached"):
    """An error of ours has switched the probe off."""

    message: str
    rank: int = 0
