"""One module per tracker, found by name: `mlflow.py` serves `trackers=[mlflow]`."""
