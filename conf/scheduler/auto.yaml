# No scheduler has been chosen.
defaults:
  - noise_aware
