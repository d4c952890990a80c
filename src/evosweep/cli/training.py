"""The commands that train."""

import argparse
import textwrap
from collections.abc import Iterator
from pathlib import Path

from evosweep.cli import AddCommand
from evosweep.config.keys import keys_in, presets_in
from evosweep.core.errors import InputError

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_KEYS = {
    "keys of every run": ["evosweep"],
    "keys of learner=ppo, the default (--cfg job shows another's)": [
        "learner/ppo",
        "learner/parts/network",
    ],
    "keys of env=gymnasium, which env=custom and env=envpool also take": ["env/gymnasium"],
}
_SEARCHING = """\
hyperparameters, such as lr:
  space.lr={low:1e-4,high:1e-2,scale:log}    searches a range
  space.lr={choices:[1e-4,1e-3]}             searches a list
  learner.lr=3e-4                            fixes it"""


def add_commands(add: AddCommand) -> None:
    parser = add(train)
    parser.epilog = "\n".join(_key_lines())
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="key=value")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="a run for each combination of values"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list the runs, their steps and memory, and stop"
    )
    flags = parser.add_argument_group("Hydra's flags, which print and stop")
    flags.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="the composed config")
    flags.add_argument("-p", "--package", help="with --cfg: only this section")
    flags.add_argument("--resolve", action="store_true", help="with --cfg: fill in each ${...}")
    flags.add_argument(
        "-i", "--info", nargs="?", const="all", choices=_INFO, help="how it was composed"
    )

    parser = add(resume)
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="a new end, or other devices or trackers"
    )
    parser.add_argument(
        "--changed-code",
        action="store_true",
        help="go on although your code or its data has changed, and record that",
    )
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factories even if not your own"
    )

    parser = add(fork)
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="what is to change")
    parser.add_argument(
        "--generation", type=int, metavar="N", help="that of a checkpoint; by default the newest"
    )
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factories even if not your own"
    )


def train(args: argparse.Namespace) -> None:
    """Train a population, or a sweep of them. The same command again resumes what is unfinished.

    evosweep train learner=ppo env=pendulum seed=1
    evosweep train learner.lr=1e-3 'space.clip={low:0.1,high:0.3}'
    evosweep train -m learner=ppo,sac env=pendulum seed='range(5)' cluster=slurm
    evosweep train learner=sac --cfg job
    """
    if flag := next((text for text in args.overrides if text.startswith("-")), None):
        raise InputError(
            f"{flag.partition('=')[0]}: expected -m, --dry-run, --cfg or --info. A setting is "
            f"written key=value, and config files of your own go in ./conf."
        )
    if (args.package or args.resolve) and not args.cfg:
        raise InputError("--package and --resolve need --cfg.")

    if args.cfg:
        from evosweep.config.compose import as_yaml

        print(as_yaml(args.overrides, args.cfg, args.package, args.resolve), end="")
        return

    from evosweep.sweep import hydra_app

    if args.info:
        hydra_app.show_info(args.overrides, args.info)
    else:
        hydra_app.train(args.overrides, multirun=args.multirun, dry_run=args.dry_run)


def resume(args: argparse.Namespace) -> None:
    """Continue a run from the config that it stores, or extend a finished one.

    evosweep resume runs/sac
    evosweep resume runs/sac generations=100
    evosweep resume runs/sac stop.env_steps=1e8 trackers=[]
    """
    from evosweep.config.overrides import changes_to_resume
    from evosweep.record.reader import load_run

    stored, settings = load_run(args.folder.expanduser()), changes_to_resume(args.overrides)

    from evosweep.run.stored import resume_run  # loads JAX, so only now

    resume_run(stored, settings, changed_code=args.changed_code, trust=args.trust)


def fork(args: argparse.Namespace) -> None:
    """Start a new run from the whole population of another, with other settings.

    evosweep fork runs/sac 'space.lr={low:1e-4,high:1e-2}' population=8
    evosweep fork runs/sac --generation 20 env.params.g=12 run_dir=runs/heavier
    """
    from evosweep.api.training import fork

    fork(args.folder.expanduser(), args.overrides, generation=args.generation, trust=args.trust)


def _key_lines() -> Iterator[str]:
    yield "presets:"
    for group in ("learner", "scheduler", "env", "cluster", "sweeper"):
        yield _entry(f"{group}=", ", ".join(presets_in(group)))
    yield f"\n{_SEARCHING}"
    for heading, presets in _KEYS.items():
        yield f"\n{heading}:"
        for key in (key for preset in presets for key in keys_in(preset)):
            yield _entry(f"{key.name}={key.default.replace(' ', '')}", key.meaning)


def _entry(name: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"  {name:<38} ", subsequent_indent=" " * 41)
