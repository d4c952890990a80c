suite: gymnax
name: MountainCar-v0
