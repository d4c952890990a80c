"""From a validated config to a finished run. Nothing here knows Hydra."""
