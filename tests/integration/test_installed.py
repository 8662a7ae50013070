"""The package as users get it: outside the checkout, from a wheel built through the sdist, and from a git URL."""

import json
import shutil
import subprocess
import sys

import pytest

from fms_perf.clients.releases import uv_environment
from tests.commands import ROOT, standins


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True, **options).stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments, env=uv_environment())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in "operator", "templates", "entrypoint", "manifests":
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    for command in ["init"], ["add", "."], ["-c", "user.name=x", "-c", "user.email=x@example.org", "commit", "-mx"]:
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_the_main_job(source, tmp_path, way):
    package = f"fms-perf @ git+{source.as_uri()}"
    if way == "wheel":
        uv("build", source, "--out-dir", tmp_path)  # the sdist, and the wheel from that
        [package] = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", "--constraint", ROOT / "constraints.txt", package)
    installed = uv("pip", "freeze", "--python", tmp_path / "venv")
    assert not {"torch", "transformers", "kopf"} & {line.partition("==")[0] for line in installed.split()}

    assert "kind: PyTorchJob" in run(tmp_path / "venv/bin/kubectl-fms_perf", "render", "v1", cwd=tmp_path)
    command = [tmp_path / "venv/bin/fms-perf", *standins("-o=json", step=0.04)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "regression"), done.stderr
    assert "<svg" in next(tmp_path.glob("fms-perf-results/*/*/report.html")).read_text()


def test_the_source_folder_does_not_shadow_the_standard_library():
    assert not (ROOT / "operator/__init__.py").exists()


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from fms_perf.cli.app import execute; execute(['compare-images', '--help']); print(*sys.modules)"
    )
    assert not {"pydantic", "kubernetes", "numpy", "pandas"} & set(run(sys.executable, "-c", script).split())


def test_completion_offers_the_commands_and_flags():
    script = run(sys.executable, "-m", "fms_perf", "completion", "bash")
    probe = "COMP_WORDS=(fms-perf compare-images --max); COMP_CWORD=2"
    probe += "; $(complete -p fms-perf | cut -d' ' -f3); echo $COMPREPLY"
    assert run("bash", input=f"{script}\n{probe}").strip() == "--max-runs"
