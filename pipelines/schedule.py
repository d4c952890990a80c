"""study/runs/<the arm that is replayed or confirmed> → study/schedules/<arm>"""

from evosweep import stages

stages.schedule()
