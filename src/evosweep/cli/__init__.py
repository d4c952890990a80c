"""The `evosweep` command: it parses arguments, prints and sets the exit status."""
