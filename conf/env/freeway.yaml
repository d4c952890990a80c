suite: gymnax
name: Freeway-MinAtar
