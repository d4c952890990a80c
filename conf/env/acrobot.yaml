suite: gymnax
name: Acrobot-v1
