suite: gymnax
name: Asterix-MinAtar
