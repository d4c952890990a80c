suite: custom
name: hover
factory: tasks.hover.make
params:
  gravity: 1.0
  gusts: 0.3
