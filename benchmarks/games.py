"""How well the defaults play games whose answers are known.

    python benchmarks/games.py FILE [--cases NAME...] [--seeds FIRST END] [--set KEY=VALUE...]

It adds a line to the file for each run that is not yet in it, and prints the file's table.

Each run has PPO's defaults. IPPO has its own settings, which are meant for four times the steps,
and the better of sampled and greedy actions. Minimax breaks its ties at random. Seconds count
compiling, which evosweep does only for the first seed.
"""

import argparse
import functools
import itertools
import json
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import HERE, PEERS, print_table, run

import evosweep

Board = tuple[int, ...]  # 1 for the mover's marks, and -1 for the other's
_LINES = np.array(
    [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, (0, 4, 8), (2, 4, 6)]
)


def after(board: Board, cell: int) -> Board:
    return tuple(-1 if index == cell else -mark for index, mark in enumerate(board))


@functools.cache
def has_lost(board: Board) -> bool:
    return bool((np.array(board)[_LINES] == -1).all(1).any())


@functools.cache
def minimax(board: Board) -> tuple[int, list[int]]:
    """The value for the mover, and the moves that keep it."""
    if has_lost(board) or 0 not in board:
        return -has_lost(board), []
    values = {cell: -minimax(after(board, cell))[0] for cell in range(9) if not board[cell]}
    best = max(values.values())
    return best, [cell for cell, value in values.items() if value == best]


def losses_to_minimax(run: evosweep.Run) -> float:
    """In 1,000 games from each seat."""
    policy, rng = evosweep.load_policy(run), np.random.default_rng(0)

    @functools.cache
    def own(board: Board) -> int:
        marks = np.array(board)
        planes = np.stack([marks == 1, marks == -1], -1).reshape(3, 3, 2)
        return int(policy.act({"observation": planes, "action_mask": marks == 0})[0])

    def loses(is_own_turn: bool) -> bool:
        board: Board = (0,) * 9
        while moves := minimax(board)[1]:
            board = after(board, own(board) if is_own_turn else rng.choice(moves))
            is_own_turn = not is_own_turn
        return is_own_turn and has_lost(board)

    return sum(loses(begins) for begins in (True, False) for _ in range(1000))


def nash_conv(bets: Callable[[int, int, bool], float]) -> float:
    """What best responses gain in Kuhn poker, summed over the seats.

    Args:
        bets: The chance to bet or call, by the seat, the card and whether the other has bet.
    """
    total = 0.0
    for seat, card in itertools.product(range(2), range(3)):  # of the best response
        others = [x for x in range(3) if x != card]
        opens, calls = (np.array([bets(1 - seat, x, y) for x in others]) for y in (False, True))
        wins = np.sign(card - np.array(others))
        facing_bet, betting = max(-opens.sum(), 2 * wins @ opens), 1 - calls + 2 * wins * calls
        if seat == 0:
            total += max(betting.sum(), wins @ (1 - opens) + facing_bet)
        else:
            total += facing_bet + max(wins @ (1 - opens), betting @ (1 - opens))
    return total / 6


def kuhn_nash_conv(run: evosweep.Run) -> float:
    policy = evosweep.load_policy(run)

    def bets(seat: int, card: int, facing: bool) -> float:
        obs = {"observation": np.isin(range(7), [card, 3, 5 + facing]), "seat": seat}
        return float(np.exp(policy.log_prob(obs | {"action_mask": [1, 1]}, 0)))

    return nash_conv(bets)


def wins_against_random(run: evosweep.Run) -> float:
    return evosweep.evaluate(run, 1000)["metrics"]["won"]


def team_return(run: evosweep.Run) -> float:
    return evosweep.evaluate(run, 1000)["return_mean"]


CASES = {
    "tic_tac_toe": ("env=pgx env.name=tic_tac_toe", losses_to_minimax),
    "kuhn_poker": ("env=pgx env.name=kuhn_poker", kuhn_nash_conv),
    "kuhn_poker_latest": ("env=pgx env.name=kuhn_poker league.archive=1", kuhn_nash_conv),
    "kuhn_poker_plain": (
        "env=pgx env.name=kuhn_poker league.archive=1 learner.magnet=null",
        kuhn_nash_conv,
    ),
    "connect_four": ("env=pgx env.name=connect_four", wins_against_random),
    "pettingzoo_connect_four": ("env=pettingzoo env.name=connect_four_v3", wins_against_random),
    "simple_spread": ("env=jaxmarl env.name=MPE_simple_spread_v3", team_return),
}


IPPO = "simple_spread_ippo"
IPPO_STEPS = 2_470_080  # as many as `simple_spread` takes, scoring included


def measure_ippo(seed: int) -> dict[str, object]:
    peer = PEERS / "jaxmarl"
    command = peer / "bin/python", HERE / "peers/run_jaxmarl.py", peer / "checkout"
    with tempfile.TemporaryDirectory() as folder:
        process = run([*command, str(seed), str(IPPO_STEPS)], Path(folder), Path(folder))
    return json.loads(process.output.splitlines()[-1]) | {"fitness": []}


def measure(case: str, seed: int, settings: list[str]) -> dict[str, object]:
    if case == IPPO:
        return measure_ippo(seed)
    overrides, judge = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = evosweep.train(
            [*overrides.split(), *settings], seed=seed, run_dir=folder, trackers=[]
        )
        seconds, best = (
            time.perf_counter() - began,
            run.members.groupby("generation")["fitness"].max(),
        )
        quarters = [round(float(np.mean(part)), 1) for part in np.array_split(best.to_numpy(), 4)]
        steps = run.summary["env_steps"]
        return {"score": judge(run), "steps": steps, "seconds": seconds, "fitness": quarters}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--cases", nargs="*", choices=[*CASES, IPPO], default=[*CASES, IPPO])
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 5), metavar=("FIRST", "END"))
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = list(map(json.loads, args.file.read_text().splitlines())) if args.file.exists() else []
    done = {(row["seed"], row["case"]) for row in rows}
    for seed, case in itertools.product(range(*args.seeds), args.cases):
        if (seed, case) not in done:
            rows.append({"case": case, "seed": seed} | measure(case, seed, args.set))
            with args.file.open("a") as out:
                out.write(json.dumps(rows[-1]) + "\n")

    def cells(case: str) -> list[str]:
        own = [row for row in rows if row["case"] == case]
        median = {key: np.median([row[key] for row in own], 0) for key in own[0] if key != "case"}
        scores = ", ".join(f"{row['score']:.3g}" for row in own)
        return [
            case,
            scores,
            f"{median['steps']:,.0f}",
            f"{median['seconds']:.0f}",
            f"{median['fitness']}",
        ]

    headings = ["Game", "Each seed", "Steps", "Seconds", "Fitness in each quarter"]
    print_table("Games", headings, map(cells, dict.fromkeys(row["case"] for row in rows)))


if __name__ == "__main__":
    main()
