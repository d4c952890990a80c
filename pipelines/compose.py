"""params.yaml and conf/ → study/configs/<arm>.yaml"""

from evosweep import stages

stages.compose()
