"""From overrides to a validated config. Nothing here compiles or writes anything."""
