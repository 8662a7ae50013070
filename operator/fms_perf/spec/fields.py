"""The base model and the value types that the parts of a Benchmark share."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel


class Model(BaseModel):
    """Frozen, camelCase and closed to unknown fields. Field docstrings are the user's reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _fraction(value: Any) -> float:
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < 1:
        raise ValueError(f"{value!r} is not a share between 0 and 100%; write it as 5% or 0.05")
    return number


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)([smhd])"


def seconds(value: Any) -> float:
    """Reads a duration such as 90, 45s or 1h30m."""
    text = str(value).strip()
    text += "s" if text[-1:].isdigit() and not re.search("[a-z]", text) else ""
    total = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_SPAN, text))
    if not re.fullmatch(f"({_SPAN})+", text) or total <= 0:
        raise ValueError(f"{value!r} is not a duration; write it as 90s, 30m or 1h30m")
    return total


def _arguments(args: dict[str, Any]) -> dict[str, Any]:
    # YAML reads a bare `no` as false, also in kubectl, but the Trainer's strategies want the word.
    return {key: "no" if value is False and key.endswith("_strategy") else value for key, value in args.items()}


Percent = Annotated[
    float,
    BeforeValidator(_fraction),
    PlainSerializer(lambda share: f"{share * 100:.10g}%"),
    WithJsonSchema({"type": "string", "pattern": r"^(\d{1,2}(\.\d+)?%|0\.\d+)$", "maxLength": 24}),
]
Duration = Annotated[
    float,
    BeforeValidator(seconds),
    PlainSerializer(lambda span: f"{span:.10g}s"),
    WithJsonSchema({"type": "string", "pattern": r"^(\d+(\.\d+)?[smhd])+$", "maxLength": 32}),
]
Text = Annotated[str, Field(min_length=1, max_length=1024)]
Arguments = Annotated[dict[str, Any], AfterValidator(_arguments)]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str]
