suite: gymnax
name: CartPole-v1
