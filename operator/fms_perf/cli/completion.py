"""`completion`: a script for the shell."""

from typing import Literal


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a completion script, as in: source <(fms-perf completion bash)"""
    from fms_perf.cli.app import build

    print(build().generate_completion(prog_name="fms-perf", shell=shell))
