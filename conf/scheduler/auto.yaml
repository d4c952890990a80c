# noise_aware. It is pbt if one of pbt's keys is set, or a stored run for the same command used it.
defaults:
  - noise_aware@presets.noise_aware
  - pbt@presets.pbt
  - _self_

name: auto
