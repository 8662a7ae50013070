"""Which Python the packages of a comparison get. The real index is asked, and nothing is installed."""

import subprocess
import sys
from pathlib import Path

import pytest

from fms_perf.backends import environments
from tests.commands import fms_perf

OLD, NEW = ("transformers==4.37.2",), ("transformers==5.27.1",)
OWN, OLDER = "{}.{}".format(*sys.version_info), "3.11"


@pytest.mark.parametrize(
    ("variants", "expected"),
    [
        ([NEW, ()], [OWN, OWN]),
        ([NEW, OLD, ()], [OLDER, OLDER, OLDER]),
        ([("torch<2.3",)], [OLDER]),
        ([OLD, (*NEW, "numpy==2.6.0")], [OLDER, OWN]),
    ],
    ids=["all have wheels", "one is old", "a range of old ones", "no Python suits both"],
)
def test_variants_share_the_newest_python_that_suits_them_all(variants, expected):
    pythons = [environments._python_for(packages, tuple(variants)) for packages in variants]
    versions = [subprocess.check_output([python, "--version"], text=True).split()[1] for python in pythons]
    assert [version.rpartition(".")[0] for version in versions] == expected


def test_without_an_older_python_the_error_names_the_way_on(tmp_path):
    nowhere = {"PATH": str(Path(sys.executable).parent), "UV_PYTHON_INSTALL_DIR": str(tmp_path / "pythons")}
    env = nowhere | {"UV_PYTHON_DOWNLOADS": "never", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = fms_perf(tmp_path, "compare-images", *OLD, *NEW, env=env)
    assert done.returncode == 2, done.stderr
    assert "Python 3.11 could be neither found nor downloaded" in " ".join(done.stderr.split())
