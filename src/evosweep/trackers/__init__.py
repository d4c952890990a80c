"""Mirroring run folders to MLflow and W&B. Nothing here imports JAX."""
