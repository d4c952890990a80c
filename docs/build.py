"""Gathers the site's pages for `make docs`: the README, the manual and the two references."""

import shutil
from pathlib import Path

import evosweep
from evosweep.config.keys import keys_in

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "site/pages"

KEYS = {
    "Every run": ["evosweep"],
    "Networks": ["learner/parts/network"],
    "`learner=ppo`": ["learner/ppo"],
    "`learner=pqn`": ["learner/pqn"],
    "`learner=sac`, `td3` and `dqn`": ["learner/parts/off_policy", "learner/parts/replay"],
    "`learner=es`": ["learner/es", "learner/parts/evolution"],
    "ERL, beside the replay buffer's keys": ["learner/parts/erl"],
    "CEM-RL, beside the replay buffer's keys": ["learner/parts/cem_rl"],
    "`learner=custom`": ["learner/custom"],
    **{
        f"`scheduler={name}`": [f"scheduler/{name}"]
        for name in ("noise_aware", "pbt", "pb2", "mf_pbt", "replay", "custom")
    },
    **{
        f"`env={name}`": [f"env/{name}"]
        for name in (
            "custom",
            "gymnasium",
            "brax",
            "playground",
            "jumanji",
            "jaxmarl",
            "pettingzoo",
        )
    },
    **{f"`cluster={name}`": [f"cluster/{name}"] for name in ("local", "slurm", "ray")},
    "`sweeper=optuna`": ["sweeper/optuna"],
}


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs/images", PAGES / "images")
    shutil.copytree(ROOT / "examples", PAGES / "examples", ignore=shutil.ignore_patterns("__*"))
    pages = {file.name: file.read_text("utf-8") for file in (ROOT / "docs").glob("*.md")}
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    changes = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    pages |= {"index.md": readme, "changelog.md": changes, "api.md": _api(), "keys.md": _keys()}
    for name, text in pages.items():
        linked = text.replace("](../examples/", "](examples/").replace("](../README", "](index")
        linked = linked.replace("](CHANGELOG", "](changelog").replace(
            "](../CHANGELOG", "](changelog"
        )
        (PAGES / name).write_text(linked, "utf-8")


def _api() -> str:
    names = sorted(evosweep.__all__, key=lambda name: (name != "train", name[0].isupper()))
    return "\n\n".join(["# Python API", *(f"::: evosweep.{name}" for name in [*names, "rl"])])


def _keys() -> str:
    lines = ["# Config keys", "", "Set one as `key=value`, or as a keyword of `evosweep.train`."]
    for heading, presets in KEYS.items():
        lines += ["", f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key in (key for preset in presets for key in keys_in(preset)):
            meaning = key.meaning.replace("<", "&lt;")
            lines.append(f"| `{key.name}` | `{key.default}` | {meaning} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
