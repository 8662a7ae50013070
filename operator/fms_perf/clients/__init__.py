"""Clients of registries, the package index, the model hub and Prometheus."""
