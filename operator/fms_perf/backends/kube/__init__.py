"""Trials on Kubernetes. Importing this does not import the kubernetes package, so that `render` stays quick."""
