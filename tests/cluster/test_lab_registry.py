import subprocess

import pytest

from fms_perf.clients import registry
from fms_perf.errors import UsageError


def test_tags_come_in_order_of_creation_with_the_digests_that_crane_sees(images, lab):
    pushed = [images.python(f"dated/image:{tag}", created=at) for tag, at in [("f00", 100), ("0a1", 200), ("b2c", 300)]]
    repository = f"{images.registry}/dated/image"
    digests = [subprocess.check_output(["crane", "digest", image], text=True).strip() for image in pushed]
    assert registry.tags(repository) == list(
        map(registry.Tag, ["f00", "0a1", "b2c"], digests, [100, 200, 300], strict=True)
    )
    assert registry.pin(pushed[0]) == f"{repository}@{digests[0]}"
    assert registry.pin(lab.for_pods(pushed[1])).endswith(digests[1])
    with pytest.raises(UsageError, match="no image"):
        registry.pin(f"{repository}:absent")
    with pytest.raises(UsageError, match="no repository"):
        registry.tags(f"{repository}s")
