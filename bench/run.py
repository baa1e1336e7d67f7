"""A whole run: every clip judged, the engines timed, and the folder written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cabinbench.bench.evaluation import Evaluation
from cabinbench.bench.report.gallery import Gallery
from cabinbench.bench.results import CLEAN, ClipRecord, Hashes, Results, setup_name
from cabinbench.bench.run_folder import RunFolder
from cabinbench.bench.self_checks import run_self_checks
from cabinbench.bench.summary import Observed, RunSettings, summarise_run
from cabinbench.core.clip_sets import ClipEntry
from cabinbench.core.description import ModelCard
from cabinbench.core.errors import EngineError, InputError, UnreadableVideoError
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Backend, Clip

_CLIPS_TIMED = 4


@dataclass
class Run:
    evaluation: Evaluation
    settings: RunSettings
    folder: RunFolder
    progress: Progress
    gallery: Gallery
    source_model: Backend | None = None
    """The PyTorch model, to compare the engines with on the clean clips."""
    _observed: Observed = field(default_factory=Observed)

    @property
    def _card(self) -> ModelCard:
        return self.evaluation.judges[0].card

    def execute(self, entries: Sequence[ClipEntry]) -> Results:
        entries = [self._examined(entry) for entry in self.progress(entries, "Reading files")]
        hashes, records = self._hashes(entries), self._observed.records
        self.folder.claim(hashes)
        try:
            for entry in self.progress(entries, "Judging clips"):
                self._judge(entry)
            if not self._observed.clips_to_time:
                failure = next(record for record in records if record.reason)
                raise InputError(f"no clip could be scored: {failure.reason}")
            by_id = {entry.id: entry for entry in entries}
            self._observed.self_checks.extend(
                run_self_checks(self.evaluation, records, by_id, self._read, self.progress)
            )
            results = summarise_run(
                self.evaluation, self._observed, self.settings, hashes, self.progress
            )
            self.folder.finish(results, records, self.gallery.examples())
        finally:
            self.folder.release_if_unused()
        return results

    def _examined(self, entry: ClipEntry) -> ClipEntry:
        if self.evaluation.stored:
            return entry
        entry.check_timed(self._card.clip, self.settings.fps)
        return replace(entry, file_hash=hash_path(entry.file))

    def _read(self, entry: ClipEntry) -> Clip:
        return entry.read(self._card.clip, self.settings.fps)

    def _judge(self, entry: ClipEntry) -> None:
        stored, observed = self.evaluation.stored, self._observed
        try:
            if stored and (reason := stored.unreadable(entry.id)):
                raise UnreadableVideoError(reason)
            clip = self._read(entry)
        except UnreadableVideoError as error:
            observed.records.extend(self.evaluation.unreadable(entry, str(error)))
            return
        original = self._save(entry, clip, "original")
        clean: list[ClipRecord] = []
        for outcome in self.evaluation.outcomes(entry, clip):
            record = outcome.record
            record.original = original
            observed.records.append(record)
            if record.condition == CLEAN:
                clean.append(record)
            elif outcome.judged is not None:
                attack, setup = (
                    self.evaluation.attacks[record.condition],
                    setup_name(record.engine, record.defence),
                )
                self.gallery.offer(attack, clean[-1], record, clip, outcome.judged)
                record.saved = self._save(entry, outcome.judged.clip, setup, record.condition)
        if all(record.predicted for record in clean):
            if len(observed.clips_to_time) < _CLIPS_TIMED:
                observed.clips_to_time.append(clip)
            self._ask_source_model(entry, clip)

    def _ask_source_model(self, entry: ClipEntry, clip: Clip) -> None:
        if self.source_model is not None:
            try:
                self._observed.source_logits[entry.id] = self.source_model.run(clip[None])[0]
            except EngineError:
                return  # the engine's verdict stands; the clip is only left out of the comparison

    def _save(self, entry: ClipEntry, clip: Clip, *under: str) -> str | None:
        if not self.settings.save_clips:
            return None
        return self.folder.save_clip(clip, self._card.clip, clip_id=entry.id, under=under)

    def _hashes(self, entries: Sequence[ClipEntry]) -> Hashes:
        evaluation, settings = self.evaluation, self.settings
        engines = {judge.engine.info.name: judge.engine.info.hash for judge in evaluation.judges}
        clips = {entry.id: [entry.label, entry.group, entry.file_hash] for entry in entries}
        return Hashes(
            model=hash_json([self._card.model_dump(), engines]),
            data=hash_json([clips, evaluation.stored and evaluation.stored.content_hash()]),
            settings=hash_json(
                [settings.plan.identity(), evaluation.seed, settings.fps, settings.save_clips]
            ),
        )
