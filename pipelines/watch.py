"""The installed versions and the tasks' data files → study/watched.txt"""

from evosweep import stages

stages.watch()
