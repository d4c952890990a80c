"""The `evosweep` script of an older editable install starts here."""

from evosweep.cli.main import main

__all__ = ["main"]
