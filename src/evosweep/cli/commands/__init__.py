"""One module per subcommand, found by name: `check_env.py` is `evosweep check-env`.

A module's docstring is its help. It defines `add_arguments(parser)` and `run(args)`, and imports
anything heavy inside `run`, so that `--help` stays quick.
"""
