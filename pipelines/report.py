"""study/runs → study/report"""

from evosweep import stages

stages.report()
