"""One night: resolve the candidate, measure it against the baseline unless that was done, and raise the alarm."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock

from fms_perf import redaction, store
from fms_perf.clients import registry
from fms_perf.engine import candidates
from fms_perf.errors import FmsPerfError, UsageError
from fms_perf.nightly import baseline, summary, webhook
from fms_perf.nightly.baseline import Image
from fms_perf.report.text import plain
from fms_perf.result import order
from fms_perf.result.model import Result
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import Benchmark, Metadata
from fms_perf.spec.variant import reference
from fms_perf.trial import Record

log = logging.getLogger(__name__)


class Night(Record):
    """The last night that reached a verdict."""

    baseline: str
    candidate: Image
    fingerprint: str
    run: str
    bisection: str | None = None
    """What the bisection found, once it has been tried."""


def last_night(folder: Path) -> Night | None:
    return store.read(folder / "night.json", Night)


def accept(folder: Path, image: str | None) -> Image:
    """Makes this image the baseline, or else the last candidate: the very digest that was measured."""
    night, before = last_night(folder), baseline.stored(folder)
    if night and not image:
        accepted = night.candidate
    elif before and image:
        accepted = baseline.resolve(reference(image, registry.parse(before.image.reference).repository))
    elif image and "/" in image:
        accepted = baseline.resolve(image)
    else:
        raise UsageError(f"{folder} holds no verdict to accept. Check --name and --results, or name an image.")
    baseline.accept(folder, accepted)
    return accepted


@dataclass(frozen=True)
class Nightly:
    template: Benchmark
    """Its two variants stand for the baseline and the candidate."""
    results: Path
    measure: Callable[[Benchmark], Result]
    webhook_url: str | None = None
    bisect: bool = False
    """Follow a regression with a search for the first bad image."""

    @property
    def bisection_name(self) -> str:
        return f"{self.template.metadata.name[:246]}-bisect"

    @property
    def folder(self) -> Path:
        return self.results / self.template.metadata.name

    def run(self, candidate: str, configured_baseline: str | None = None) -> Result | None:
        """The verdict that stands, measured tonight or before. None if the candidate is the baseline."""
        redaction.remember(self.template.document())
        repository = self.template.spec.repository
        watched = reference(candidate, repository)
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".nightly.lock"):  # a schedule can fire twice
            new = baseline.resolve(watched)
            old = baseline.current(self.folder, configured_baseline and reference(configured_baseline, repository), new)
            if old.reference == new.reference:
                log.info("Skipped: %s is the accepted baseline.", new.name)
                (self.folder / "night.json").unlink(missing_ok=True)  # after a rollback, no verdict stands
                return None
            night, result = self._verdict(old, new)
            if result.verdict == "regression" or any(each.trains_differently for each in result.comparisons):
                try:
                    if self.bisect and night.bisection is None:
                        answer = self._bisect(self._benchmark(old, new), result, watched)
                        night = self._keep(night.model_copy(update={"bisection": answer}))
                finally:  # also when the Job's deadline cuts the bisection short
                    self._alarm(night, result)
            return result

    def _verdict(self, old: Image, new: Image) -> tuple[Night, Result]:
        # Another tag for the same digest is no change.
        subject = [old.reference, new.reference, self.template.document()]
        fingerprint = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()
        night = last_night(self.folder)
        if night and night.fingerprint == fingerprint and (result := store.Run(self.folder / night.run).result()):
            log.info("Skipped: neither %s nor the spec has changed. The verdict of %s stands.", new.name, night.run)
            return night, result
        result = self.measure(self._benchmark(old, new))
        night = Night(baseline=old.reference, candidate=new, fingerprint=fingerprint, run=result.run)
        # A night that could not run is tried again.
        return night if result.could_not_run else self._keep(night), result

    def _keep(self, night: Night) -> Night:
        store.write(self.folder / "night.json", night.model_dump_json(indent=2))
        return night

    def _benchmark(self, *images: Image) -> Benchmark:
        variants = tuple(
            variant.model_copy(update={"name": image.name, "image": image.reference})
            for variant, image in zip(self.template.spec.variants, images, strict=True)
        )
        return self.template.model_copy(update={"spec": self.template.spec.model_copy(update={"variants": variants})})

    def _bisect(self, ends: Benchmark, result: Result, watched: str) -> str:
        """Searches in the cell that regressed most. Whatever comes of that, the regression stands."""
        worst = order.worst_first(result.comparisons)[:1]
        spec = matrix.expand(ends.spec)[worst[0].cell_index].spec if worst else ends.spec
        try:
            search = candidates.with_candidates(Benchmark(metadata=Metadata(name=self.bisection_name), spec=spec))
            if baseline.is_pattern(watched):
                good, *between, bad = search.spec.variants
                between = [each for each in between if fnmatchcase(spec.image_of(each) or "", watched)]
                narrowed = search.spec.model_copy(update={"variants": (good, *between, bad)})
                search = search.model_copy(update={"spec": narrowed})
            answer = f"Bisection: {summary.detail(self.measure(search))}"
        except FmsPerfError as error:
            answer = f"The bisection could not run: {redaction.masked(str(error))}"
        log.info("%s", plain(answer))
        return answer

    def _alarm(self, night: Night, result: Result) -> None:
        name = self.template.metadata.name
        lines = [
            f"{name}: {summary.sentence(result)}",
            night.bisection,
            f"Details: `fms-perf report --from-cluster {name}`. If it is expected: `fms-perf accept --name {name}`.",
        ]
        webhook.post_once(self.webhook_url, store.Run(self.folder / night.run), "\n".join(filter(None, lines)))
