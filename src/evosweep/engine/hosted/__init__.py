"""The population whose members are instances of a user's `Trainer`, in worker processes.

| Module | Job |
|---|---|
| `population` | the loop's protocol: who inherits, trains and is scored, and checkpoints |
| `pool` | the workers of a run: where they are, and starting one anew after a crash |
| `trainers` | in a worker: the instances, and checks of what they return |
| `check` | trial runs that find the usual mistakes before training |
"""
