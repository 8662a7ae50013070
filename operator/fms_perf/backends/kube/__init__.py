"""Trials on Kubernetes."""
