"""The built-in trainer spares its start-up the garbage collector, and hides no collection in training."""

import subprocess
import sys

from tests.entry import ENTRYPOINT

PROGRAM = """
import gc, weakref
from fmsperf.trainer import garbage

class Cycle:
    def __init__(self):
        self.own = self

garbage.before_imports()
from gc import collect
imported = weakref.ref(Cycle())
garbage.after_imports()
loaded = weakref.ref(Cycle())
collect()
print(imported() is None, loaded() is None, gc.isenabled())
garbage.before_training()
collect()
print(imported() is None, gc.isenabled())
"""


def test_only_a_collection_in_training_passes_over_the_imports():
    done = subprocess.run([sys.executable, "-B", "-c", PROGRAM], cwd=ENTRYPOINT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["False True False", "True True"], done.stderr
