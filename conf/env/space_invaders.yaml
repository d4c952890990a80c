suite: gymnax
name: SpaceInvaders-MinAtar
