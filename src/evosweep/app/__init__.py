"""Configuration, commands and the progress display."""
