"""The work of the stages of `dvc.yaml`, and `evosweep init`. It runs in the project's folder."""
