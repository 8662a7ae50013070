"""Plants $PLANT from outside the program, as a new image would.

`steps:F` adds the share F to every step, and `memory:F` holds the share F more memory. With $PACE, every
step first waits until it has taken so many seconds, as one that waits for a GPU does.
"""

import os
import resource
import time

from torch.optim.optimizer import register_optimizer_step_post_hook

KIND, _, AMOUNT = os.environ.get("PLANT", "").partition(":")
PACE = float(os.environ.get("PACE", 0))
ends, held = [], []


def plant(*_):
    if ends:
        time.sleep(max(0, ends[-1] + PACE - time.perf_counter()))
    if KIND == "steps" and ends:
        until = time.perf_counter() + float(AMOUNT) * (time.perf_counter() - ends[-1])
        while time.perf_counter() < until:
            pass
    if KIND == "memory" and len(ends) == 3:
        held.append(b"x" * int(float(AMOUNT) * 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    ends.append(time.perf_counter())


register_optimizer_step_post_hook(plant)
