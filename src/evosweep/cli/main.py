"""The `evosweep` command."""

import argparse
import contextlib
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence

from evosweep import process
from evosweep.cli import commands
from evosweep.core.errors import InputError, Interrupted, RunError
from evosweep.run import signals

_ABOUT = """\
Population-based training and evolutionary RL in JAX.

evosweep train env=pendulum run_dir=runs/first
evosweep report runs/first --out report

Each command has a --help of its own."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status: 0 done, 1 failed, 2 bad input."""

    def command() -> None:
        args = _parse(argv)
        process.require_posix()
        args.run(args)

    if argv is None:
        process.begin_command()
    return exit_status(command)


def exit_status(command: Callable[[], object]) -> int:
    """Runs the command, and explains the failures that need no traceback."""
    process.show_log()
    process.collect_garbage_rarely()
    try:
        with signals.as_a_command() if process.IS_POSIX else contextlib.nullcontext():
            command()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RunError as error:
        print(f"failed: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as after `| head`. Python would flush the output again at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Interrupted as error:
        print(error, file=sys.stderr)
        return 128 + error.args[0]
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="evosweep", description=_ABOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            found.name.replace("_", "-"),
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)

    args, unknown = parser.parse_known_args(argv)
    # A command with overrides takes them wherever they stand, and Hydra's own flags with them.
    if hasattr(args, "overrides"):
        args.overrides = [*args.overrides, *unknown]
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args
