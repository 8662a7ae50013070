"""Manifests as text: values into the Jinja2 templates, and objects out as YAML, each meaning the same to any reader."""

import functools
import json
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
import yaml

from fms_perf.backends.kube.resources import Object

# JSON is YAML, except that YAML refuses these characters or reads them as line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# kubectl reads more as numbers and booleans than PyYAML does, such as 12e3456, 0o17 and y.
_PLAIN = re.compile(r"(?![ynYN]$)(--)?[A-Za-z/][\w./:@-]*", re.ASCII)


def quote(value: Any) -> str:
    """Any value as one line of YAML."""
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(files("fms_perf") / "templates" / "jobs")),
        finalize=quote,  # applied to every {{ value }}, so that no template can forget it
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def fill(template: str, **values: Any) -> list[Object]:
    """The objects in a template."""
    return list(yaml.load_all(_templates().get_template(f"{template}.yaml.j2").render(values), yaml.CSafeLoader))


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    style = "|" if "\n" in text else "" if _PLAIN.fullmatch(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
