"""Write a run's champion as ONNX and as an MLflow model.

DIR/policy.onnx takes `obs` and gives the greedy `action`, in the environment's own units. It is
compared with the JAX policy before it is written. DIR/mlflow_model holds the same graph.
"""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write")
    parser.add_argument(
        "--register", metavar="NAME", help="add it to MLflow's registry, linked to the run"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.policy import exporting

    folder, out = args.folder.expanduser(), args.out.expanduser()
    if args.register is not None:
        exporting.check_registrable(folder, args.register)
    difference = exporting.export(folder, out)
    logger.info("Wrote %s and %s", out / exporting.ONNX_FILE, out / exporting.MLFLOW_MODEL)
    logger.info("onnxruntime's answers lie within %.1g of the JAX policy's.", difference)
    if args.register is not None:
        logger.info("Registered %s", exporting.register(folder, out, args.register))
