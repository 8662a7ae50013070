"""Failures that users see as one message: what failed, the value, and the next step."""


class FmsPerfError(Exception):
    exit_code = 3


class UsageError(FmsPerfError):
    """The command line or an input is wrong."""

    exit_code = 2


class RunError(FmsPerfError):
    """The input is fine, but the measurement could not be made."""
