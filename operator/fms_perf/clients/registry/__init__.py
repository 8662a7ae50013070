"""Tags and digests, from an image registry."""

from fms_perf.clients.registry.client import Unreachable
from fms_perf.clients.registry.images import Tag, check, pin, tags
from fms_perf.clients.registry.reference import Reference, parse

__all__ = ["Reference", "Tag", "Unreachable", "check", "parse", "pin", "tags"]
