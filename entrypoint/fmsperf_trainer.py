"""The built-in trainer's program."""

import sys

from fmsperf.trainer.main import main

if __name__ == "__main__":
    sys.exit(main())
