"""Keeps a trial from changing anything outside itself."""
