from pathlib import Path

import pytest

from fms_perf.controller import generate
from fms_perf.spec import crd, files, matrix

ROOT = Path(__file__).parents[2]


def test_generated_files_match_the_model():
    stale = [str(path) for path, text in generate.files(ROOT).items() if path.read_text() != text]
    assert not stale, "run `python -m fms_perf.controller.generate`"


def test_oc_explain_describes_every_field():
    def undescribed(path, schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}.{name}"]
            yield from undescribed(f"{path}.{name}", field)

    [version] = crd.definition()["spec"]["versions"]
    assert list(undescribed("", version["schema"]["openAPIV3Schema"])) == []


@pytest.mark.parametrize("path", sorted((ROOT / "manifests/examples").glob("[0-9]*.yaml")), ids=lambda path: path.stem)
def test_an_example_has_cells_to_run(path):
    benchmark = files.validate(files.read_document(path.read_bytes(), path.name))
    cells = matrix.expand(benchmark.spec)
    assert any(cell.runs for cell in cells)
    assert any(cell.invalid for cell in cells) == (benchmark.metadata.name == "out-of-memory")
