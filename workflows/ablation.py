"""Which regions of the map matter? Models are trained without each.

python workflows/ablation.py workflows/ablation.laptop.yaml
"""

from stages import read_plan, stage

plan = read_plan("run", "ablate")
folder = stage("run", options=plan["run"])
stage("ablate", folder, options=plan["ablate"])
