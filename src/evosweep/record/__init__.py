"""Writing and reading the run folder. Nothing here imports JAX."""
