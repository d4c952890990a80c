"""Many runs from one command: which they are, checking them, launching them, and the tables."""
