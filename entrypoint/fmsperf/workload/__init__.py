"""From a workload to the files, variables and commands that train it."""
