"""The `evosweep` command."""

import argparse
import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence

from evosweep import process
from evosweep.core.errors import InputError, Interrupted, RunError
from evosweep.run import signals

_TRAINING = "train", "resume", "fork"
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
        if args.run.__name__ not in _TRAINING:
            process.take_gpu_memory_as_needed()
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


class _ShowVersion(argparse.Action):
    """It is looked up only when asked for, so that other commands run from a bare checkout too."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(version("evosweep"))
        parser.exit()


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    from evosweep.cli import check_env, policies, records, studies, training  # once Ctrl-C is safe

    parser = argparse.ArgumentParser(
        prog="evosweep", description=_ABOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        text = inspect.getdoc(command) or ""
        subparser = subparsers.add_parser(
            command.__name__.replace("_", "-"),
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(run=command)
        return subparser

    for module in (training, check_env, records, policies, studies):
        module.add_commands(add)

    args, unknown = parser.parse_known_args(argv)
    # A command with overrides takes them wherever they stand, and Hydra's own flags with them.
    if hasattr(args, "overrides"):
        args.overrides = [*args.overrides, *unknown]
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args
