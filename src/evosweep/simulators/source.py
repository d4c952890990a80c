"""Where a simulator's instances come from, and starting a worker that makes them."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr

from evosweep.core.errors import InputError
from evosweep.core.settings import Count, Natural, Number, Settings
from evosweep.plugins import shipping
from evosweep.simulators import MakeInstances
from evosweep.workers import Failure
from evosweep.workers.local import InProcess, LocalWorker
from evosweep.workers.shares import Share

USUAL_TIMEOUT = 300.0

Worker = LocalWorker | InProcess


@dataclass
class ProbeCache:
    """What the simulator of one config was found to be like, so that it is tried only once.

    Attributes:
        found: By the settings' `key`, since the config's copies share this.
        parcels: What its workers are sent, by the settings and the hash of the source.
        seconds: How long a trial may play. With a limit, it is no basis for a run.
    """

    found: dict[str, Any] = field(default_factory=dict, compare=False)
    parcels: dict[str, shipping.Parcel | None] = field(default_factory=dict, compare=False)
    seconds: float = math.inf


class SimulatorSettings(Settings):
    """The keys of the `env` section that concern a simulator."""

    workers: Annotated[Natural, Field(le=4096)] | Literal["auto"] = "auto"  # 0: the main process
    instances: Count | None = None  # the most that may exist at once
    memory_gb: Annotated[Number, Field(gt=0)] | None = None  # the most for all workers together
    timeout: Annotated[Number, Field(gt=0)] | None = None  # seconds for a batch of steps
    metrics: tuple[str, ...] = ()  # names in the info that a random policy does not meet
    observed: Annotated[tuple[str, ...], Field(min_length=1)] | None = None  # all parts by default
    fallback_max_steps: Count | None = None  # the limit if there is no `TimeLimit` wrapper
    find_images: bool = True  # or else only (height, width, channels) is one

    _trials: ProbeCache = PrivateAttr(default_factory=ProbeCache)

    @property
    def trials(self) -> ProbeCache:
        return self._trials

    @property
    def key(self) -> str:
        return self.model_dump_json(exclude={"source"})

    def sharing(self, trials: ProbeCache) -> Self:
        shared = self.model_copy()
        shared._trials = trials
        return shared


@dataclass(frozen=True)
class Source:
    """A way to make instances, here or in a worker.

    Attributes:
        files: The user's modules that it may need, by name.
        may_share_state: Whether instances in one process have to be tried together.
    """

    make: MakeInstances
    files: Mapping[str, Path]
    settings: SimulatorSettings
    may_share_state: bool = True

    def parcel(self) -> shipping.Parcel | None:
        """What workers are sent, if there may be any: the user's code as at the first call."""
        parcels, key = self.settings.trials.parcels, self.settings.model_dump_json()
        if key not in parcels:
            parcels[key] = self._packed()
        return parcels[key]

    def _packed(self) -> shipping.Parcel | None:
        settings = self.settings
        needs_workers = [key for key in ("memory_gb", "timeout") if getattr(settings, key)]
        if settings.workers == 0:
            if needs_workers:
                raise InputError(f"env.{needs_workers[0]}: it needs workers, but env.workers is 0.")
            return None
        try:
            return shipping.pack(self.make, self.files)
        except Exception as error:  # pickling runs the objects' own code
            if settings.workers == "auto" and not needs_workers:
                return None
            raise InputError(
                f"env: the factory cannot be sent to a worker process: {error}. Make that object "
                f"inside the factory, or set env.workers=0."
            ) from None

    def start(self, served: Callable[[MakeInstances], Any], share: Share | None) -> Worker:
        """A worker whose object is made from `make`. Without a share, it is in this process."""
        parcel = self.parcel()
        if share is None or parcel is None:
            return InProcess(partial(served, self.make))
        return LocalWorker(partial(_unpacked, served, parcel), share)


def _unpacked(served: Callable[[MakeInstances], Any], parcel: shipping.Parcel) -> Any:
    return served(shipping.unpack(parcel))


def close_worker(worker: Worker, seconds: float) -> None:
    """Its instances are closed first, so that they can give back a licence."""
    with contextlib.closing(worker), contextlib.suppress(Failure):
        if worker.is_alive:
            worker.call("close", seconds=seconds)
