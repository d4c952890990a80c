"""The champion of a run, outside training: its files, and acting with it."""
