"""Runs one node of one trial: `fmsperf_main.py SETTINGS.json`. With `--fetch` first, only fills the cache."""

import os
import sys

from fmsperf.supervisor.main import main

if __name__ == "__main__":
    arguments = sys.argv[1:]
    if len(arguments) != 1 + ("--fetch" in arguments[:1]):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    os._exit(main(arguments))
