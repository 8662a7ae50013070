"""From the job that people really run, and the files that they name, to an ordinary Benchmark."""
