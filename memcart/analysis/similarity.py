"""The jobs that compare the sides of a corpus's pairs with a sentence encoder, shard by shard."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from memcart.cleaning.evidence import scale_similarities
from memcart.errors import require
from memcart.hashing import digest
from memcart.jobs.job import ModelFunctionJob, ResourceRequest
from memcart.jobs.runner import open_runner
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.storage.location import Location

_SHARDS, _LEAST_PAIRS, _MOST_PAIRS = 32, 500, 20_000


def measure_similarities(
    pairs: pl.DataFrame, encoder: str, work: Location, request: ResourceRequest, display: Display
) -> pl.DataFrame:
    """Return the encoder's evidence about each pair.

    Shards are stored in the folder `work`, so that an interrupted command resumes. The folder is
    deleted once all are done.
    """
    require(
        find_spec("sentence_transformers") is not None,
        "--encoder needs the hf extra. Install it with: pip install 'memcart[hf]'",
    )
    require(bool(encoder.strip()), "--encoder needs the name of a model, or its folder.")
    if (folder := Path(encoder).expanduser()).is_dir():
        encoder = str(folder.resolve())
    size = int(np.clip(len(pairs) // _SHARDS, _LEAST_PAIRS, _MOST_PAIRS))
    jobs, outputs, marker = {}, [], work / "encoder.json"
    with work.writing():
        marker.write_json({"encoder": encoder})
    try:
        with open_runner(request, work, marker, display) as runner:
            # One job downloads the model, or finds that the name is wrong, before all the others.
            runner.run("Loading the encoder", {"--encoder": ModelFunctionJob(_try_out, encoder)})
            for number, shard in enumerate(pairs.select("source", "target").iter_slices(size), 1):
                name = digest(encoder, shard.rows())
                text, output = work / f"{name}.text.arrow", work / f"{name}.arrow"
                text.write_table(pa.table(shard.to_dict(as_series=False)))
                job = ModelFunctionJob(_compare_shard, encoder, text, output, output=output)
                jobs[f"Shard {number}"] = job
                outputs.append(output)
            runner.run("Encoding the pairs", jobs)
    finally:
        if not outputs and work.names() == [marker.name]:
            work.delete()
    cosines = pa.concat_tables(output.read_table() for output in outputs)
    evidence = scale_similarities(cosines["own"].to_numpy(), cosines["other"].to_numpy())
    work.delete()
    return evidence


def _try_out(encoder: str, hardware: Hardware) -> None:
    from memcart.models.pretrained.encoder import compare_sides

    compare_sides(encoder, ["Yes."], ["Oui."], hardware)


def _compare_shard(encoder: str, text: Location, output: Location, hardware: Hardware) -> None:
    from memcart.models.pretrained.encoder import compare_sides

    if not output.holds_table():
        sides = text.read_table().to_pydict()
        own, other = compare_sides(encoder, sides["source"], sides["target"], hardware)
        output.write_table(pa.table({"own": own, "other": other}))
