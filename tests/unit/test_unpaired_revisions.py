from fms_perf.judge.recorded import unpaired
from tests.made_trials import make


def test_memory_is_not_compared_between_revisions_of_the_probe():
    def side(method, memory):
        trial = make()
        ranks = [rank.model_copy(update={"peak_host_memory": memory}) for rank in trial.ranks]
        return [trial.model_copy(update={"method": method, "ranks": ranks})] * 3

    assert unpaired.compare(("a", "b"), side(1, 10**9), side(1, 2 * 10**9)).verdict == "regression"
    across = unpaired.compare(("a", "b"), side(0, 10**9), side(1, 2 * 10**9))
    assert across.verdict == "unchanged" and "not-judged" in [finding.kind for finding in across.findings]
