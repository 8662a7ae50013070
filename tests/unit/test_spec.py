import pytest

from fms_perf.cli.app import execute
from fms_perf.cli.options import BenchmarkFlags
from fms_perf.errors import UsageError
from fms_perf.redaction import redacted_document
from fms_perf.spec import files

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "image", "python", "packages"),
    [
        ("v2.8.2", "quay.io/modh/fms-hf-tuning:v2.8.2", None, ()),
        ("0123456", "quay.io/modh/fms-hf-tuning:0123456", None, ()),
        (DIGEST, f"quay.io/modh/fms-hf-tuning@{DIGEST}", None, ()),
        (f"host:5000/a/b@{DIGEST}", f"host:5000/a/b@{DIGEST}", None, ()),
        ("r.io/a:b+torch==2.3.0+cu121,x[a,b]>=1,<2", "r.io/a:b", None, ("torch==2.3.0+cu121", "x[a,b]>=1,<2")),
        ("transformers==4.37.2", None, None, ("transformers==4.37.2",)),
        ("x @ git+https://example.org/x", None, None, ("x @ git+https://example.org/x",)),
        ("./venv+peft==0.1", None, "./venv", ("peft==0.1",)),
        ("/opt/c++/bin/python", None, "/opt/c++/bin/python", ()),
    ],
)
def test_ways_to_name_a_variant(text, image, python, packages):
    spec = BenchmarkFlags().comparing([text, text]).spec
    variant = spec.variants[0]
    assert (spec.image_of(variant), variant.python, variant.packages) == (image, python, packages)
    assert spec.backend_name == ("pytorchjob" if image else "local")
    assert spec.variants[1].name == f"{text} (2)"


@pytest.mark.parametrize(
    ("flags", "names", "message"),
    [
        ({}, ["not a tag", "b"], "'not a tag' is not a tag"),
        ({}, ["", "b"], "variants.0"),
        ({}, ["a+--index-url=x", "b"], "not a package requirement"),
        ({}, ["a", "x==1"], "needs an image"),
        ({"backend": "local"}, ["a", "b"], "cannot run the image"),
        ({"dataset_replication": "0"}, ["a", "b"], "replication"),
        ({"threshold": "5"}, ["a", "b"], "write it as 5%"),
        ({"budget": "soon"}, ["a", "b"], "not a duration"),
        ({"gpus": "1,x"}, ["a", "b"], "--gpus"),
        ({"set": ["decision.maxRun=3"]}, ["a", "b"], "did you mean maxRuns"),
        ({"set": ["oops"]}, ["a", "b"], "path=value"),
    ],
)
def test_bad_input_names_its_cause(flags, names, message):
    with pytest.raises(UsageError, match=message):
        BenchmarkFlags(**flags).comparing(names)


def test_a_dry_run_says_what_would_run_and_needs_no_cluster(capsys):
    assert execute(["compare-images", "v1", "v2", "--dry-run"]) == 0
    said = capsys.readouterr().err
    assert "fms-hf-tuning:v2" in said and "6 to 60 trials" in said


def test_flags_and_document_are_one_model():
    flags = BenchmarkFlags(gpus="1,2", threshold="2.5%", budget="1h30m", command="python 'a b.py'", set=["env.N=1"])
    benchmark = flags.comparing(["a", "b"])
    spec = benchmark.spec
    assert (spec.matrix, spec.decision.threshold, spec.decision.budget) == ({"gpus": [1, 2]}, 0.025, 5400)
    assert (spec.trainer, spec.workload.command, spec.workload.env) == ("command", ("python", "a b.py"), {"N": "1"})
    assert files.validate(benchmark.document()) == benchmark


def test_a_stored_benchmark_keeps_no_secret_and_stays_valid():
    settings = [
        "cluster.hubTokenSecret=hub",
        "env.DB_PASSWORD=open-sesame",
        "podTemplate.spec.containers=[{env: [{name: WANDB_API_KEY, value: open-sesame}, {name: A, value: b}]}]",
    ]
    flags = BenchmarkFlags(command="train --token open-sesame --seed 1", set=settings)
    benchmark = flags.comparing(["a", "a+x @ https://me:open-sesame@example.org/x.whl"])
    stored = redacted_document(benchmark.document())
    assert "open-sesame" not in str(stored) + benchmark.spec.variants[1].name
    spec = files.validate(stored).spec
    assert (spec.cluster.hub_token_secret, spec.workload.command) == ("hub", ("train", "--token", "***", "--seed", "1"))
