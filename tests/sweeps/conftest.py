from sweeps.commands import toy  # noqa: F401
