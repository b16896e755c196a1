"""What is memorised, and can it be predicted? Features, training signals and proxies.

python workflows/explanation.py workflows/explanation.laptop.yaml
"""

from stages import read_plan, stage

plan = read_plan("run", "features", "signals", "proxy", "phrases")
folder = stage("run", options=plan["run"])
stage("features", folder, options=plan["features"])
stage("signals", folder, options=plan["signals"])
stage("proxy", "fit", folder, options=plan["proxy"])
stage("proxy", "fit", folder, "--signals", options=plan["proxy"])
if plan["phrases"]:
    stage("phrases", folder, options=plan["phrases"])
