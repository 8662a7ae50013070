"""Keeps each image the same for a whole run, though its tag may move."""

from collections.abc import Sequence
from dataclasses import replace

from fms_perf.backends.base import Backend
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Trial


class Pins:
    """The digest that earlier trials ran comes first, then the registry's. Failing both, the first pod decides."""

    def __init__(self, backend: Backend, trials: Sequence[Trial]) -> None:
        self._backend = backend
        self._images: dict[str, str] = {}
        for trial in trials:
            self.learn(trial)

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        named = spec.image_of(variant)
        if named and named in self._images:
            return variant.model_copy(update={"image": self._images[named]})
        resolved = self._backend.resolve(spec, variant)
        if named:
            self._images[named] = resolved.image or named
        return resolved

    def apply(self, launch: Launch) -> Launch:
        return replace(launch, variant=self.resolve(launch.spec, launch.variant))

    def learn(self, trial: Trial) -> None:
        ran = trial.placement.image
        if trial.image and ran and "@" in ran and "@" not in self._images.get(trial.image, ""):
            self._images[trial.image] = ran
