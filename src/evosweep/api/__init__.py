"""The public Python functions. Each leaves the process as it found it."""
