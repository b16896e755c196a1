"""The job that trains one model of an ensemble and scores the corpus in the same process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from memcart.errors import DivergedError
from memcart.jobs.job import Job
from memcart.jobs.model_folder import ModelRecord
from memcart.modelling.dataset import Selection
from memcart.modelling.scoring import Measure, ScoringJob, score_file
from memcart.modelling.training import TrainingJob
from memcart.models.backend import Hardware
from memcart.storage.location import Location


@dataclass(frozen=True)
class TrainAndScoreJob(Job):
    """A job that runs `training`, and then scores every shard with its checkpoint.

    A process on a GPU takes seconds to start, which is longer than a small model takes to score.
    """

    training: TrainingJob
    held_out: Selection
    shards: Sequence[range]
    measures: Sequence[Measure]
    scores: Location
    """The folder of this model's scores."""

    def run(self, hardware: Hardware) -> ModelRecord:
        job = self.training
        record = job.run(hardware)
        if record.checkpoint and not record.diverged:
            checkpoint = job.folder.checkpoint(record.checkpoint)
            # Shards that stay unscored get tasks of their own, which report the divergence.
            with suppress(DivergedError):
                for shard, rows in enumerate(self.shards):
                    files = {
                        measure: score_file(self.scores, record.checkpoint, measure, shard)
                        for measure in self.measures
                    }
                    ScoringJob(job.dataset, checkpoint, rows, files, self.held_out, job.seed).run(
                        hardware
                    )
        return record
