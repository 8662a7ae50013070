"""Trials and results without secrets. Every text in them is masked, so a new field is safe by default."""

from functools import cache
from typing import Any, Literal

from pydantic import BaseModel

from fms_perf.redaction import masked, masked_value, remember, separately, source_line

_OUR_WORDS = {"kind", "symptom", "run", "images"}


def masked_record[Model: BaseModel](record: Model) -> Model:
    if arguments := getattr(record, "arguments", None):  # a program's own may hold secrets that we were never given
        with separately():
            remember({"args": arguments})
            record = record.model_copy(update={"arguments": masked_value(arguments)})
    if isinstance(profile := getattr(record, "profile", None), dict):
        record = record.model_copy(update={"profile": profile | {"frames": _frames(profile.get("frames"))}})
    changes = {
        name: masked_value(getattr(record, name)) if holds == "settings" else _masked(getattr(record, name))
        for name, holds in _fields(type(record)).items()
    }
    return record.model_copy(update={name: new for name, new in changes.items() if new != getattr(record, name)})


def _frames(frames: Any) -> list[Any]:
    """The last part of each is its line of source. A damaged record loses them all."""
    try:
        return [[*place, source_line(source)] for *place, source in frames]
    except TypeError, ValueError:
        return []


@cache
def _fields(model: type[BaseModel]) -> dict[str, Literal["settings", "text"]]:
    """Without those that hold one of a fixed set of words: the record would not open again with another."""
    types = {name: repr(field.annotation) for name, field in model.model_fields.items() if name not in _OUR_WORDS}
    return {name: "settings" if "Any" in type_ else "text" for name, type_ in types.items() if "Literal" not in type_}


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return masked(value)
    if isinstance(value, BaseModel):
        return masked_record(value)
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float)):
        return type(value)(map(_masked, value))
    return value
