"""The base model and the value types that the parts of a Benchmark share."""

import json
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


_TEXT_ARGUMENT = re.compile(r"(name|revision|version|tag|id|path|dir|file|template|field|token|prefix|checkpoint)$")
_QUOTED = re.compile(r"[Tt]rue|[Ff]alse|0|-?[1-9]\d{0,17}|(0|[1-9]\d{0,8})(\.(0|\d*[1-9])|(\.\d+)?e-\d\d?)", re.ASCII)


def _meant(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _meant(str(key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [_meant(name, item) for item in value]
    # YAML reads a bare `no` as false, also in kubectl, but the Trainer's strategies want the word.
    if value is False and name.endswith("_strategy"):
        return "no"
    # The launcher takes its JSON as it is: "4" would fail in the pod, and "false" would mean true.
    if isinstance(value, str) and _QUOTED.fullmatch(value) and not _TEXT_ARGUMENT.search(name):
        return json.loads(value.lower())
    return value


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
Arguments = Annotated[dict[str, Any], AfterValidator(lambda args: _meant("", args))]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str]
