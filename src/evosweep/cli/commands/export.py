"""Write a run's champion as ONNX and as an MLflow model.

evosweep export runs/sac --out exported

DIR/policy.onnx takes `obs` and gives the greedy `action`, in the environment's own units. It is
compared with the JAX policy before it is written. DIR/mlflow_model holds the same graph.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder, finished or not")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write")
    parser.add_argument(
        "--register", metavar="NAME", help="add it to MLflow's registry, linked to the run"
    )
    parser.add_argument(
        "--trust", action="store_true", help="import the run's network even if it is not your own"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.api.policies import export

    export(args.folder, args.out, register=args.register, trust=args.trust)
