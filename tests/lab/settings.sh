# Sourced by the lab's scripts.
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(cd "$HERE/../.." && pwd)
PYTHON=${PYTHON:-$ROOT/.venv/bin/python}
export FMS_PERF_LAB_CACHE=${FMS_PERF_LAB_CACHE:-$HOME/.cache/fms-perf-lab}
CACHE=$FMS_PERF_LAB_CACHE
export PATH=$CACHE/tools/bin:$PATH
