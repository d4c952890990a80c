"""The schedulers on the benchmark's bowl, whose best learning rate falls as 1/t."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from schedulers.building import build
from threadpoolctl import threadpool_limits

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "schedulers.py"))
BOWL, SPACE, MEMBERS = BENCHMARK["PROBLEMS"]["Bowl"], BENCHMARK["SPACE"], BENCHMARK["MEMBERS"]
# Minimizing (1 - lr)²·L + lr² gives lr = L / (1 + L), so 1/L grows by 1 a generation from 1/100.
BEST_RATES = 1 / (np.arange(1, 41) + 0.01)
LEAST_LOSS = 1 / 40.01


def test_the_benchmark_finds_the_best_schedule():
    with threadpool_limits(1):  # more threads only wait for each other here
        assert BOWL.best_rates() == pytest.approx(BEST_RATES, rel=0.01)


def test_replaying_the_best_schedule_gives_the_least_loss():
    schedule = {"lr": BEST_RATES.tolist(), "balance": [BENCHMARK["BEST_BALANCE"]]}
    loss, rates = BOWL.search(build("replay", {}, MEMBERS, schedule=schedule), seed=0)
    assert rates.tolist() == BEST_RATES.tolist()
    assert loss == pytest.approx(LEAST_LOSS)


@pytest.mark.parametrize(
    ("name", "seeds"), [("pbt", 9), ("pb2", 3), ("mf_pbt", 9), ("cso", 9), ("noise_aware", 9)]
)
def test_a_falling_rate_is_found_that_beats_every_constant_one(name, seeds):
    constant = min(BOWL.final_loss(np.full(40, lr)) for lr in np.geomspace(1e-3, 1, 50))
    scheduler = build(name, SPACE, MEMBERS)
    losses, rates = zip(*(BOWL.search(scheduler, seed) for seed in range(seeds)), strict=True)
    assert min(losses) >= LEAST_LOSS and np.median(losses) < 2 * LEAST_LOSS < constant
    typical = np.median(rates, axis=0)
    assert np.median(np.abs(np.log(typical / BEST_RATES))) < np.log(2)
