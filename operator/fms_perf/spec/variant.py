"""One side of a comparison, and the ways to name one on the command line."""

import re
from typing import Annotated, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, Field, model_validator

from fms_perf.redaction import redacted
from fms_perf.spec.fields import Arguments, Environment, Model, Text

DEFAULT_REPOSITORY = "quay.io/modh/fms-hf-tuning"

_PATHS = (".", "/", "~")
_TAG = r"\w[\w.-]{0,127}"
_IMAGE = re.compile(
    rf"([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:{_TAG})?(@sha256:[0-9a-f]{{64}})?", re.ASCII
)
_PACKAGES = re.compile(r"[\w.-]+(\[[\w,.-]+\])?\s*(==|>=|<=|~=|!=|<|>|@ ?\w+[+:]\w*:?//)")


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a package requirement such as transformers==4.40.2") from None
    return text


class Variant(Model):
    name: Text
    """Shown in results."""
    image: Text | None = None
    """An image reference, or a tag in `repository`."""
    python: Text | None = None
    """An interpreter or virtual environment on this machine."""
    packages: tuple[Annotated[Text, AfterValidator(_requirement)], ...] = Field((), max_length=1024)
    """Requirements laid over the image or environment."""
    args: Arguments = {}
    """Laid over the workload's."""
    env: Environment = {}
    """Laid over the workload's."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.image and self.python:
            raise ValueError("a variant has an image or a python, not both")
        if self.image and not (_IMAGE.fullmatch(self.image) or re.fullmatch(_TAG, self.image, re.ASCII)):
            raise ValueError(f"{self.image!r} is not a tag or an image reference such as registry/repo:tag")
        return self


def reference(image: str, repository: str) -> str:
    """Completes a bare tag or digest with the repository."""
    if re.fullmatch("sha256:[0-9a-f]{64}", image):
        return f"{repository}@{image}"
    return image if re.search("[/:@]", image) else f"{repository}:{image}"


def from_arguments(arguments: list[str]) -> list[dict[str, object]]:
    """The variants that command-line arguments name. One named twice, to compare it with itself, gets a suffix."""
    variants, names = [], [redacted(text) for text in arguments]
    for index, text in enumerate(arguments):
        earlier = names[:index].count(name := names[index])
        variants.append({"name": f"{name} ({earlier + 1})" if earlier else name, **_from_argument(text)})
    return variants


def _from_argument(text: str) -> dict[str, object]:
    base, _, packages = ("", "", text) if _PACKAGES.match(text) else text.partition("+")
    if base.startswith(_PATHS) and "/" in packages and not _PACKAGES.match(packages):
        base, packages = text, ""  # the plus is part of a folder's name
    # A comma followed by an operator continues a specifier, as in transformers>=4.40,<4.41.
    fields: dict[str, object] = {"packages": re.split(r",\s*(?=[A-Za-z0-9])(?![^\[]*\])", packages) if packages else []}
    if base or not packages:
        fields["python" if base.startswith(_PATHS) else "image"] = base
    return fields
