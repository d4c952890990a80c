"""The `evosweep` command: it parses arguments, prints and sets the exit status.

A subcommand is a function, whose name it has and whose docstring is its help. It imports anything
heavy only when it is called, so that `--help` stays quick. Each module's `add_commands` declares
the arguments of its subcommands.
"""

import argparse
from collections.abc import Callable

AddCommand = Callable[[Callable[[argparse.Namespace], None]], argparse.ArgumentParser]
