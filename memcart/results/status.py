"""The status of a run, read from its folder alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from memcart.config import Settings
from memcart.errors import require
from memcart.maps.table import read_signed_metadata
from memcart.modelling.scoring import measures_for
from memcart.results.commands import Command, latest_command
from memcart.results.identity import Identity
from memcart.results.members import BaseMember, Member, load_bases, load_members, whole_rounds
from memcart.results.run_folder import MapFolder, RunFolder, Summary
from memcart.storage.heartbeat import is_fresh

_COUNTED_AS = {
    "done": "done",
    "training": "running",
    "scoring": "running",
    "waiting": "waiting",
    "failed": "failed",
    "diverged": "failed",
}


@dataclass(frozen=True)
class RunStatus:
    """A snapshot of a run's latest command, its models and its maps."""

    folder: RunFolder
    identity: Identity | None
    """The run's identity, or None until the recipe has passed its smoke test."""
    command: Command
    members: dict[str, list[Member]]
    bases: dict[str, list[BaseMember]]
    summaries: dict[str, Summary]
    """The summaries of the maps that exist, whether or not they are up to date."""

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        identity, command = folder.identity(), latest_command(folder)
        require(bool(identity or command), f"{folder} is not a run folder: it has no run.json.")
        pairs = folder.pairs(identity.design) if identity else []
        summaries = {p.langs: s for p in pairs if (s := p.read_summary())}
        command = command or _likely_command(pairs, summaries)
        models = {pair.langs: command.models_of(pair.langs) for pair in pairs}
        measures = measures_for(command.bleu, command.tokens)
        members = load_members(pairs, models, measures, checks_content=False)
        by_pair = {pair.langs: [m for m in members if m.pair is pair] for pair in pairs}
        bases = {langs: load_bases(members) for langs, members in by_pair.items()}
        return cls(folder, identity, command, by_pair, bases, summaries)

    @property
    def state(self) -> str:
        if self.command.is_alive:
            return "running"
        if self.members and all(map(self._is_complete, self.members)):
            return "done"
        return "failed" if self.command.ending == "failed" else "interrupted"

    def as_json(self) -> dict[str, Any]:
        pairs = {langs: self._pair(langs) for langs in self.members}
        models = [model for pair in pairs.values() for model in pair["models"]]
        heard = datetime.fromtimestamp(self.command.heard, UTC).isoformat(timespec="seconds")
        return {
            "folder": str(self.folder),
            "state": self.state,
            "message": self.command.message or None,
            "last_heard": heard if self.command.heard else None,
            "gpu_hours": self.command.gpu_hours,
            **_counts(models),
            "pairs": pairs,
        }

    def _is_complete(self, langs: str) -> bool:
        if not self.members[langs]:  # A predicted map has no models.
            return True
        have_ended = all(member.is_done or member.diverged for member in self.members[langs])
        return have_ended and self._is_map_current(langs)

    def _is_map_current(self, langs: str) -> bool:
        members = self.members[langs]
        hashes = {str(model): files.hash for model, files in whole_rounds(members).items()}
        summary = self.summaries.get(langs, {})
        is_measured = set(members[0].measures) <= set(summary.get("measures", ()))
        is_complete = is_measured and summary["checkpoints"] == hashes
        return is_complete and all(
            map(read_signed_metadata, members[0].pair.map_tables(summary["measures"]))
        )

    def _pair(self, langs: str) -> dict[str, Any]:
        models = [self._model(member) for member in self.members[langs]]
        summary = self.summaries.get(langs)
        map_ = summary and {"models": summary["models"], "is_current": self._is_map_current(langs)}
        if (
            map_ is None
            and models
            and (stored := read_signed_metadata(self.members[langs][0].pair.map))
        ):
            map_ = {"models": len(json.loads(stored["checkpoints"])), "is_current": False}
        bases = [self._model(base) for base in self.bases[langs]]
        stale = self._stale_analyses(langs)
        details = {"map": map_, "models": models, "bases": bases, "stale_analyses": stale}
        return _counts(models) | details

    def _stale_analyses(self, langs: str) -> list[str]:
        if not (self.identity and (summary := self.summaries.get(langs))):
            return []
        pair = self.folder.pair(langs, self.identity.design)
        return pair.find_stale_analyses(summary["signature"])

    def _model(self, member: Member) -> dict[str, Any]:
        record, shards = member.record, len(member.measures) * len(member.pair.shards)
        return {
            "model": member.number,
            "state": self._model_state(member),
            "trained": record.share_done if record else 0.0,
            "scored": 1 - len(member.unscored) / max(1, shards) if member.checkpoint else 0.0,
            "device": record and record.device,
            "host": record and record.host,
            "unsaved": record and record.unsaved,
            "reason": member.diverged or member.error,
        }

    def _model_state(self, member: Member) -> str:
        if member.failure:
            return "diverged" if member.diverged else "failed"
        if member.is_done:
            return "done"
        if self.command.is_alive and member.checkpoint:
            return "scoring"
        is_training = self.command.is_alive and member.record and is_fresh(member.record.heard)
        return "training" if is_training else "waiting"


def _counts(models: Sequence[dict[str, Any]]) -> dict[str, int]:
    kinds = [_COUNTED_AS[model["state"]] for model in models]
    return {kind: kinds.count(kind) for kind in _COUNTED_AS.values()}


def _likely_command(pairs: Sequence[MapFolder], summaries: dict[str, Summary]) -> Command:
    """Infer a command from the folder's contents, for a folder that has no command files.

    Either `memcart run` never wrote to such a folder, or it was copied without those files.
    """
    models = {p.langs: 0 if p.is_only_predicted else 2 * max(1, p.rounds_begun()) for p in pairs}
    has_bleu = any("bleu" in summary for summary in summaries.values())
    return Command(models, has_bleu, Settings.experiment, ending="interrupted")
