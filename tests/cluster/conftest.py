"""Fixtures for tests on a real cluster. Start them with tests/lab/run-tests."""

import os
import secrets

import pytest

from tests.lab.cluster import Lab, Namespace, kubectl, wait_until
from tests.lab.images import USER_SITE, Images
from tests.lab.planted import RELEASES, planted


def _required(variable, reason):
    return os.environ.get(variable) or pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _cluster():
    _required("FMS_PERF_TEST_KUBECONFIG", "needs a cluster: use tests/lab/run-tests")


@pytest.fixture(scope="session")
def lab():
    return Lab(_required("FMS_PERF_LAB", "changes the cluster itself, so it runs only in the lab"))


@pytest.fixture(scope="session")
def images():
    return Images(_required("FMS_PERF_TEST_REGISTRY", "needs a registry to push to: set FMS_PERF_TEST_REGISTRY"))


@pytest.fixture(scope="session")
def python_image(images):
    return images.python()


@pytest.fixture(scope="session")
def repository(images):
    """It has fms-hf-tuning as `v2.8.2`, and as `v3.0.0`, which a planted package makes slower."""
    for release, version in RELEASES.items():
        files = {f"{USER_SITE}/{path}": text for path, text in planted(version).items()}
        images.tuning(release, name=f"planted/fms-hf-tuning:v{release}", files=files)
    return f"{images.registry}/planted/fms-hf-tuning"


@pytest.fixture
def namespace(tmp_path):
    """A fresh namespace under the restricted profile. In the lab its pods get a random uid, as on OpenShift."""
    name, uid = f"fms-perf-test-{secrets.token_hex(4)}", 1_000_000_000 + 10_000 * secrets.randbelow(1000)
    labels = {"pod-security.kubernetes.io/enforce": "restricted", "lab.fms-perf.dev/uid": str(uid)}
    metadata = {"name": name, "labels": labels}
    kubectl("create", "-f", "-", input={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    created = Namespace(name, uid, tmp_path)
    wait_until(lambda: created.kubectl("get", "serviceaccount", "default", check=False).returncode == 0)
    yield created
    created.close()
