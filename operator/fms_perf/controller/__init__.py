"""The operator: a thin front end on the engine, for Benchmarks that are applied to a cluster."""
