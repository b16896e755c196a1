"""Does a corpus from one region beat a random one? A proxy places a pool, to select from.

python workflows/specialisation.py workflows/specialisation.laptop.yaml
"""

from stages import read_plan, stage

plan = read_plan("run", "features", "predict", "select", "ablate")
folder, langs = stage("run", options=plan["run"]), plan["predict"]["langs"]
stage("features", folder, f"--langs={langs}", options=plan["features"])
stage("proxy", "fit", folder, options={"langs": langs})
pool = stage("proxy", "predict", f"{folder}/{langs}/analyses/proxy", options=plan["predict"])
files = [f"{pool}/{langs}/selected/{name}.parquet" for name in plan["select"]]
for file, criteria in zip(files, plan["select"].values(), strict=True):
    stage("select", pool, f"--to={file}", "--overwrite", options=criteria)
stage("ablate", pool, options={"train_on": files, **plan["ablate"]})
