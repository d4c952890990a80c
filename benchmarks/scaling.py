"""What more members, more generations and tracking cost, and how fast the commands answer."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import EVOSWEEP, HERE, print_table, run, spread, train

import evosweep

WITH_DEVICE_MEMORY = sys.executable, str(HERE / "with_device_memory.py")
BOTH_TRACKERS = "trackers=[mlflow,wandb]"
NO_CHECKPOINTS = "checkpoint.every=1e9"  # but for the last


def population(cache: Path, sizes: tuple[int, int] = (16, 160), rounds: int = 2) -> None:
    """The sizes take turns and run about equally long, so that a machine's drift hits both."""
    for workload in ("pbt_ppo", "pbt_sac"):
        costs: dict[int, list[float]] = {size: [] for size in sizes}
        peak_mb = {}
        for size in sizes * rounds:
            chosen = f"population={size}", f"generations={2 + 3 * max(sizes) // size}"
            trained = train(workload, cache, *chosen)
            costs[size].append(1000 * np.median(trained.generations) / size)
            peak_mb[size] = trained.process.peak_mb
        rows = [[size, spread(costs[size]), f"{peak_mb[size]:.0f}"] for size in sizes]
        small, large = (np.median(costs[size]) for size in sizes)
        rows.append([f"{sizes[1]} ÷ {sizes[0]}", f"{large / small:.2f}", ""])
        print_table(workload, ["members", "ms per member and generation", "peak MB"], rows)


def inheritance(cache: Path) -> None:
    print(run([sys.executable, HERE / "inheritance_memory.py"], cache, cache).output, flush=True)


def gpu(cache: Path, sizes: tuple[int, ...] = (16, 64, 256, 1024, 4096)) -> None:
    """Steps per second and memory, until a size fails, and whether a resume is exact."""
    for workload in ("pbt_ppo", "pbt_sac"):
        rows = []
        for size in sizes:
            try:
                chosen = f"population={size}", "generations=6"
                trained = train(workload, cache, *chosen, command=WITH_DEVICE_MEMORY)
            except SystemExit as error:
                rows.append([size, f"failed: {str(error).splitlines()[-1][:80]}", "", ""])
                break
            rate = np.median(np.diff(trained.steps[1:]) / trained.generations)
            rows.append([size, f"{rate:,.0f}", *trained.process.output.splitlines()[-2:]])
        print_table(workload, ["members", "training steps per s", "device", "its peak MB"], rows)
        answers = [_resumes_exactly(workload, cache, setting) for setting in ("false", "true")]
        print("\nA resume is exact: {}, and with numerics.deterministic=true: {}".format(*answers))


def _resumes_exactly(workload: str, cache: Path, deterministic: str) -> bool:
    chosen = (
        f"experiment=bench_{workload}",
        f"numerics.deterministic={deterministic}",
        "trackers=[]",
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, generations in (("whole", 4), ("resumed", 2), ("resumed", 4)):
            own = f"run_dir={name}", f"generations={generations}"
            run([*EVOSWEEP, "train", *chosen, *own], Path(folder), cache)
        whole, resumed = (evosweep.load_run(Path(folder, name)) for name in ("whole", "resumed"))
        return whole.members.equals(resumed.members) and whole.summary == resumed.summary


def length(cache: Path) -> None:
    train("pbt_ppo", cache, "generations=1")  # fills the cache
    rows = []
    for count in (100, 1000):
        trained = train("pbt_ppo", cache, f"generations={count}", BOTH_TRACKERS)
        # Means over the latter half and the last tenth, so checkpoints count and start-up does not.
        parts = trained.generations[50:100], trained.generations[-count // 10 :]
        totals = f"{trained.process.seconds:.0f}", f"{trained.process.peak_mb:.0f}"
        rows.append([count, *(f"{part.mean():.3g}" for part in parts), *totals])
    columns = ["generations", "s each, 50 to 100", "s each, last tenth", "s in all", "peak MB"]
    print_table("pbt_ppo with both trackers", columns, rows)


def tracking(cache: Path, rounds: int = 2) -> None:
    pace = np.median(train("pbt_ppo", cache).generations)
    minute = f"generations={round(60 / pace)}"
    bare, tracked = [], []
    for _ in range(rounds):
        bare.append(train("pbt_ppo", cache, minute, NO_CHECKPOINTS).process.seconds)
        tracked.append(train("pbt_ppo", cache, minute, BOTH_TRACKERS).process.seconds)
    longer = f"{np.median(tracked) / np.median(bare) - 1:.0%}"
    print_table(
        f"pbt_ppo with {minute}, in seconds from start to exit, into an empty MLflow store",
        ["bare", "both trackers and checkpoints", "longer"],
        [[spread(bare), spread(tracked), longer]],
    )


def commands(cache: Path) -> None:
    statuses = {"--help": 0, "status": 0, "train populaton=4": 2, "train learner.lr=-1": 2}
    statuses |= {"train env=gymnax env.name=Cartpol": 2, "train learner=sac env=cartpole": 2}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        one_run = "train", "experiment=bench_pbt_ppo", "generations=1", "trackers=[]"
        run([*EVOSWEEP, *one_run], Path(folder), cache)
        for text, status in statuses.items():
            command = [*EVOSWEEP, *text.split()]
            seconds = [run(command, Path(folder), cache, status).seconds for _ in range(3)]
            rows.append([f"`evosweep {text}`", spread(seconds, ".2f")])
    print_table("Commands", ["", "seconds"], rows)


def main() -> None:
    usual = population, inheritance, length, tracking, commands
    parts = {part.__name__: part for part in (*usual, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], help=", ".join(parts))
    with tempfile.TemporaryDirectory() as cache:
        for name in parser.parse_args().parts:
            parts[name](Path(cache))


if __name__ == "__main__":
    main()
