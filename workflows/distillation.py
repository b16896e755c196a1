"""What do students inherit? A teacher, its students and baselines, by region of the map.

python workflows/distillation.py workflows/distillation.laptop.yaml
"""

from stages import read_plan, stage

plan = read_plan("run", "distil")
folder = stage("run", options=plan["run"])
stage("distil", folder, options=plan["distil"])
