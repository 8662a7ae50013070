from types import SimpleNamespace

from fms_perf.engine.limits import Limits
from fms_perf.engine.pins import Pins
from fms_perf.plan.launch import Launch
from fms_perf.spec.files import validate
from fms_perf.trial import Placement, Slot
from tests.made_trials import make, spec_of


def limits(trials, pair, steps=25, **decision):
    spec = spec_of("a", "b", decision=decision)
    return Limits.of(spec.decision, trials, (Launch(Slot(variant="b", pair=pair), spec, spec.variants[1], steps),))


def test_a_hung_trial_does_not_hold_its_gpu_for_the_whole_timeout():
    assert limits([], 0).seconds == 6 * 3600
    assert limits([make()], 0).seconds == 1800
    assert limits([make(startup=97.5)], 1, steps=50).seconds == 20 * 200
    assert limits([make()], 0, timeout="2h").seconds == 7200


def test_the_budget_finishes_a_pair_but_begins_none_that_would_not_fit():
    assert limits([make("a")], 0, budget="20s").device_seconds == 12.5
    assert limits([make("a"), make("b")], 1, budget="29s").device_seconds == 0
    assert limits([make("a"), make("b")], 1, budget="31s").device_seconds == 16


def test_without_the_registry_the_first_pod_decides_the_digest():
    spec = validate({"spec": {"variants": [{"name": "a", "image": "r.io/x:1"}]}}).spec
    [variant] = spec.variants
    pins = Pins(SimpleNamespace(resolve=lambda _, variant: variant), [])
    assert pins.resolve(spec, variant).image == "r.io/x:1"
    for digest in "first", "moved":
        pins.learn(make(image="r.io/x:1", placement=Placement(image=f"r.io/x@{digest}")))
    assert pins.resolve(spec, variant).image == "r.io/x@first"
