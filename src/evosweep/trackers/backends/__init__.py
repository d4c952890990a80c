"""One module per tracker, found by name: `wandb.py` serves `trackers=[wandb]`.

A module is a `tracker.Backend`. It is imported when first used, and its client with it.
"""
