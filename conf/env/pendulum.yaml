suite: gymnax
name: Pendulum-v1
