"""Puts the small files that a Benchmark names on this machine into it. The operator never does."""

import ast
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from fms_perf.backends.kube.pods import normalised
from fms_perf.errors import UsageError
from fms_perf.redaction.shapes import SECRET_FILE
from fms_perf.spec import named_files
from fms_perf.spec.benchmark import Benchmark, Spec

log = logging.getLogger(__name__)

MOST_BYTES = 512 * 2**10
"""Of all the files together. They share a ConfigMap of 1 MiB with the entrypoint."""
_SUFFIXES = (
    ".py",
    ".sh",
    ".json",
    ".jsonl",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".jinja",
    ".csv",
    ".tsv",
    ".txt",
)


def attached(benchmark: Benchmark, folder: Path = Path(), in_pod: Collection[str] = ()) -> Benchmark:
    """A relative path is looked for here, and then in `folder`. The words `in_pod` name no file of this machine."""
    spec = benchmark.spec
    is_local = spec.backend_name == "local"
    files = dict(spec.workload.files)
    named = dict(_named(spec, folder, in_pod))
    for name, path in named.items():
        try:
            files = _with(files, {name: path})
        except UsageError as error:
            if not is_local:
                raise UsageError(f"{name} cannot travel to the pod: {error} Put it on a volume.") from None
    for name, script in named.items():
        modules = _modules_beside(script) if name.endswith(".py") else []
        beside = {str(PurePosixPath(name).parent / path.relative_to(script.parent)): path for path in modules}
        try:
            files = _with(files, beside)
        except UsageError as error:  # a whole checkout, which the image probably has
            if not is_local:
                log.warning("The modules beside %s do not travel: %s", name, error)
    if not (added := [name for name in files if name not in spec.workload.files]):
        return benchmark
    if not is_local:
        log.info("Sending along %s, for pods that lack %s.", ", ".join(added), "them" if added[1:] else "it")
    workload = spec.workload.model_copy(update={"files": files})
    return benchmark.model_copy(update={"spec": spec.model_copy(update={"workload": workload})})


def _named(spec: Spec, folder: Path, in_pod: Collection[str]) -> Iterator[tuple[str, Path]]:
    for name in named_files.candidates(spec):
        wanted = name.endswith(_SUFFIXES) or (name == spec.workload.dataset.source and "/" in name)
        if not wanted or name in in_pod or SECRET_FILE.search(PurePosixPath(name).name) or _on_volume(name, spec):
            continue
        places = [place for place in (os.path.expanduser(name), folder / name) if os.path.isfile(place)]  # noqa: PTH111, PTH113
        if places:
            yield name, Path(places[0])


def _with(files: dict[str, str], paths: dict[str, Path]) -> dict[str, str]:
    """What the Benchmark carries already stands."""
    files, room = dict(files), MOST_BYTES - sum(len(text.encode()) for text in files.values())
    for name in sorted(paths.keys() - files.keys()):
        files[name] = _text(paths[name], room)
        room -= len(files[name].encode())
    return files


def _on_volume(name: str, spec: Spec) -> bool:
    containers = normalised(spec.pod_template)["spec"].get("containers")
    try:
        paths = [mount["mountPath"] for container in containers or () for mount in container.get("volumeMounts") or ()]
        return any(PurePosixPath(name).is_relative_to(path) for path in paths)
    except AttributeError, KeyError, TypeError:  # the merge of the pod says what is wrong
        return False


def _modules_beside(script: Path) -> list[Path]:
    """Those that it imports from its own folder, directly or not. A package is taken whole."""
    paths = [script]
    for path in paths:
        for name in _imported(path):
            module, package = script.with_name(f"{name}.py"), script.with_name(name)
            reached = [module] if module.is_file() else sorted(package.rglob("*.py"))
            paths += [each for each in reached if each not in paths and not SECRET_FILE.search(each.name)]
    return paths[1:]


def _imported(path: Path) -> list[str]:
    try:
        tree = ast.parse(_text(path, MOST_BYTES).encode())
    except UsageError, SyntaxError, ValueError, RecursionError, MemoryError:
        return []
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    names += [
        node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]
    return sorted({name.partition(".")[0] for name in names})


def _text(path: Path, room: int) -> str:
    try:
        if path.stat().st_size > room:
            raise UsageError(f"all files together may take {MOST_BYTES // 2**10} KiB.")
        return path.read_bytes().decode()
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text.") from None
