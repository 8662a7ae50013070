"""The program that answers `fms-perf dataset`."""

import sys

from fmsperf.trainer.inspection import main

if __name__ == "__main__":
    sys.exit(main())
