"""A package that slows the later of the two fms-hf-tuning images."""

from tests.lab import packages

# torch loads what is registered under `torch.backends` as it is imported. The delay is in the forward pass, which the
# fast-forward skips: anywhere else it would be waited for on hundreds of steps.
PLUGIN = """
import time

def load():
    from torch.nn.modules.module import register_module_forward_hook
    register_module_forward_hook(dawdle)

def dawdle(module, *_):
    if type(module).__name__ == "Embedding":
        time.sleep({seconds})
"""
RELEASES = {"2.8.2": 1, "3.0.0": 2}
"""The version of the planted package that each has."""


def planted(version):
    entry_points = "[torch.backends]\nplanted = planted:load\n"
    files = {"planted.py": PLUGIN.format(seconds=0.25 * (version - 1)), "{info}/entry_points.txt": entry_points}
    return packages.distribution("planted", version, files)
