"""How a run stood after each of its recorded generations."""

from collections.abc import Iterator

from evosweep.core.plan import Standing
from evosweep.record.reader import Run


def standings(run: Run, last: int) -> Iterator[Standing]:
    """From generation 0, before anything was trained, to `last`."""
    yield (standing := Standing())
    if not last:
        return
    size = run.config["population"]
    fitness = run.members["fitness"].to_numpy().reshape(-1, size)
    env_steps = run.members["env_steps"].to_numpy()[::size]
    elapsed = dict(run.timings[["generation", "elapsed"]].to_numpy()) if len(run.timings) else {}
    for index in range(min(last, len(fitness))):
        seconds = float(elapsed.get(index + 1, standing.seconds))
        yield (standing := standing.after(int(env_steps[index]), seconds, fitness[index]))
