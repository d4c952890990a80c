# No scheduler has been chosen.
defaults:
  - branching
