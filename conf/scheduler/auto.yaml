# noise_aware. It is pbt if one of pbt's keys is set.
defaults:
  - noise_aware@presets.noise_aware
  - pbt@presets.pbt
  - _self_

name: auto
