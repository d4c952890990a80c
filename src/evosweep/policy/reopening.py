"""Building a stored run's environment or learner again. Its folder may be someone else's."""

from evosweep import envs
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.learner import Learner
from evosweep.core.validation import section, validate
from evosweep.learners import custom
from evosweep.plugins.factory import Factory
from evosweep.plugins.trust import admit
from evosweep.record.reader import Run


def reopen_env(run: Run, trust: bool) -> Env:
    config = envs.env_config(run.config)
    if isinstance(config, Factory):
        admit(config, run.path, trust)
    return envs.build_env(config.resolved())


def reopen_custom_learner(run: Run, trust: bool) -> Learner:
    given = section(run.config, "learner")
    settings = {key: value for key, value in given.items() if key in custom.Config.model_fields}
    config: custom.Config = validate(custom.Config, settings, "learner")
    admit(config, run.path, trust)
    env = reopen_env(run, trust) if config.uses_env() else None
    return custom.build(config.pinned(), env, Split())
