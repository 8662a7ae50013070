from fms_perf.judge.measuring import differences
from fms_perf.trial import Environment


def test_packages_are_matched_by_normalised_name_and_suspects_come_first():
    before = {"aiohttp": "1", "Flash_Attn": "2.5", "PyYAML": "6", "transformers": "4.40.2", "torch": "2.1", "old": "1"}
    after = {"aiohttp": "2", "flash-attn": "2.6", "pyyaml": "6", "transformers": "4.41.2", "torch": "2.2"}
    changed = differences.packages(before, after | {"nvidia_nccl_cu12": "2.20"})
    assert list(changed) == ["torch", "nvidia-nccl-cu12", "transformers", "flash-attn", "aiohttp", "old"]
    assert changed["transformers"] == ("4.40.2", "4.41.2")
    assert changed["old"] == ("1", None)


def test_a_run_that_listed_nothing_differs_in_nothing():
    assert differences.packages({}, {"torch": "2.2"}) == {}
    assert differences.arguments({"bf16": True}, {}) == {}


def test_the_node_and_unreported_values_are_no_difference():
    before = Environment(python="3.11.9", driver="535", node="a", nccl="2.18")
    after = Environment(python="3.12.1", driver="535", node="b")
    assert differences.environment(before, after) == {"python": ("3.11.9", "3.12.1")}


def test_arguments_leave_out_noise_and_new_options_that_are_off():
    before = {"output_dir": "/a", "seed": 1, "optim": "adamw_torch", "fsdp_config": {"xla": False}}
    after = {"output_dir": "/b", "seed": 2, "optim": "fused", "fsdp_config": {"xla": True}}
    assert differences.arguments(before, after | {"eval_strategy": "no", "average_tokens": True}) == {
        "average_tokens": (None, True),
        "fsdp_config.xla": (False, True),
        "optim": ("adamw_torch", "fused"),
    }
