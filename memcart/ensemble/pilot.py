"""The pilot, which tests the preset `auto` on the first round and corrects its epochs by TM.

While the pilot runs, the first round's models are stored in a folder named after their number of
epochs, and `run.json` records each trial. So a pilot resumes like any other work, and is exactly
reproducible.
"""

from collections.abc import Sequence
from functools import partial

from memcart.ensemble.mapping import Rounds
from memcart.ensemble.trainer import EnsembleTrainer
from memcart.formatting import pluralise
from memcart.jobs.model_folder import ModelFolder
from memcart.modelling.scoring import measures_for
from memcart.models.auto import (
    TM_RANGE,
    correct_continuation,
    correct_epochs,
    distance_from_range,
)
from memcart.results.identity import Identity, Pilot, PilotTrial
from memcart.results.load import load_dataset
from memcart.results.members import Member, load_members, whole_rounds
from memcart.results.run_folder import MapFolder, RunFolder
from memcart.storage.location import Bundle, open_bundle

_MOST_TRIALS = 4


def run_pilots(folder: RunFolder, identity: Identity, trainer: EnsembleTrainer) -> Identity:
    """Finish the pilot of each language pair, and return the identity with the final recipes.

    The datasets of `trainer` get those recipes too.
    """
    runner, settings = trainer.runner, trainer.settings
    measures = measures_for(settings.bleu, settings.tokens)
    while pairs := [p for p in folder.pairs(identity.design) if p.is_piloting]:
        first_round = {pair.langs: 2 for pair in pairs}
        members = runner.with_retries(partial(load_members, pairs, first_round, measures))
        trainer.run(members)
        trainer.require_no_errors()
        for pair in pairs:
            trial = [member for member in members if member.pair is pair]
            identity = runner.with_retries(partial(_conclude_trial, folder, trial, trainer))
            dataset = load_dataset(folder.pair(pair.langs, identity.design), identity)
            trainer.datasets[pair.langs] = dataset
        trainer.mirror.update(identity)
    for pair in folder.pairs(identity.design):
        runner.with_retries(partial(_delete_trials, pair))
    return identity


def _conclude_trial(
    folder: RunFolder, members: Sequence[Member], trainer: EnsembleTrainer
) -> Identity:
    """Record a trial in `run.json`, with the epochs for the next trial or for the whole run."""
    identity, pair = folder.identity(), members[0].pair
    assert identity
    langs, epochs = pair.langs, pair.design.epochs(pair.langs)
    pilot = pair.design.pilots[langs]
    if identity.design.pilots[langs] != pilot:
        return identity  # Another command on the same folder has recorded it.
    trials, untried = list(pilot.trials), None
    if checkpoints := whole_rounds(members):
        level = Rounds(pair, checkpoints).measure_level(trainer.datasets[langs])
        trials.append(PilotTrial(epochs, level.mean_tm))
        correct = correct_continuation if pair.has_bases else correct_epochs
        untried = correct([(trial.epochs, trial.mean_tm) for trial in trials])
    if untried and len(trials) < _MOST_TRIALS:
        identity = identity.with_pilot(langs, Pilot(trials), untried)
        decision = f"Trying {pluralise(untried, 'epoch')} before the other rounds."
    else:
        closest = min(trials, key=lambda trial: distance_from_range(trial.mean_tm), default=None)
        chosen = closest.epochs if closest else epochs
        identity = identity.with_pilot(langs, Pilot(trials, is_finished=True), chosen)
        for model in 0, 1:
            _copy_model(
                pair.pilot_model(model, chosen), folder.pair(langs, identity.design).model(model)
            )
        decision = f"The run uses {pluralise(chosen, 'epoch')}."
    folder.store(identity)
    for member in members:
        trainer.mirror.log_model(member, is_trial=identity.design.epochs(langs) != epochs)
    if checkpoints:
        aim = f"at least {TM_RANGE[0]}" if pair.has_bases else f"{TM_RANGE[0]} to {TM_RANGE[1]}"
        trainer.display.say(
            f"{langs}: with {pluralise(epochs, 'epoch')}, the pilot round has a mean TM of "
            f"{trials[-1].mean_tm:.2f}, and the aim is {aim}. {decision}"
        )
        if not identity.design.is_piloting(langs) or not level.generalises:
            trainer.warn_if_unusable(pair, level)
    return identity


def _copy_model(source: ModelFolder, target: ModelFolder) -> None:
    if (record := source.result()) is None:
        return
    if record.checkpoint and record.checkpoint.is_whole(source.location):
        with open_bundle(source.checkpoint(record.checkpoint)) as files:
            Bundle.publish(files, target.location)
    target.write_result(record)


def _delete_trials(pair: MapFolder) -> None:
    """Delete the pilot's folder, and the scores of the trials that were not chosen."""
    if pair.langs not in pair.design.pilots or not pair.pilot.exists():
        return
    for model in 0, 1:
        record, scores = pair.model(model).result(), pair.scores_folder(model)
        for name in scores.names():
            if not (record and record.checkpoint and name == record.checkpoint.hash):
                (scores / name).delete()
    pair.pilot.delete()
