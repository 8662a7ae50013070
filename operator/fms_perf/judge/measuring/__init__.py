"""The figures of a run, and of two runs side by side."""
