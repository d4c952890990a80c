"""params.yaml and conf/ → study/configs/<arm>.yaml"""

from evosweep.app.study import configs, run_stage

run_stage(configs.write_arms)
