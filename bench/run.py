"""A whole run: every clip judged once, the engines timed, and the folder written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from cabinbench.bench.clip_work import Executor, Judged, Task
from cabinbench.bench.evaluation import Evaluation
from cabinbench.bench.report.gallery import Gallery
from cabinbench.bench.results import CLEAN, ClipRecord, Hashes, Results, setup_name
from cabinbench.bench.run_writer import Key, RunWriter
from cabinbench.bench.self_checks import run_self_checks
from cabinbench.bench.summary import Observed, RunSettings, summarise_run
from cabinbench.core.clip_sets import ClipEntry, with_hashes
from cabinbench.core.description import ModelCard
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Backend, Clip

_CLIPS_TIMED = 4
_MAY_PASS = ("unreadable", "engine_failed", "attack_failed")  # a lost mount, a full GPU


@dataclass
class Run:
    evaluation: Evaluation
    settings: RunSettings
    folder: RunWriter
    progress: Progress
    gallery: Gallery | None
    """None if no footage is to be shown."""
    source_model: Backend | None = None
    """The PyTorch model, to compare the engines with on the clean clips."""

    @property
    def _card(self) -> ModelCard:
        return self.evaluation.judges[0].card

    def prepare(self, entries: Sequence[ClipEntry]) -> list[Task]:
        """Takes the folder, and returns the work that it doesn't hold yet."""
        stored = self.evaluation.stored
        self._entries = entries if stored else with_hashes(self._timed(entries))
        attacks = self.evaluation.attacks.items()
        self.folder.claim(
            self._hashes(), {spec: hash_json(a.model_dump(mode="json")) for spec, a in attacks}
        )
        tasks = []
        for entry in self._entries:
            known = ((key.condition, self.folder.records.get(key)) for key in self._keys(entry))
            left = {name for name, record in known if not record or record.status in _MAY_PASS}
            if left:
                done = frozenset(() if CLEAN in left else set(self.evaluation.attacks) - left)
                tasks.append(
                    Task(entry, done, unreadable=stored.unreadable(entry.id) if stored else None)
                )
        return tasks

    def judge(self, tasks: Sequence[Task], executor: Executor) -> None:
        size, places = self.evaluation.clips_at_once, {e.id: n for n, e in enumerate(self._entries)}
        groups = (tasks[start : start + size] for start in range(0, len(tasks), size))
        arriving = chain.from_iterable(executor.map(groups))
        for _ in self.progress(tasks, "Judging clips"):
            self._keep(next(arriving), places)

    def finish(self) -> Results:
        by_id = {entry.id: entry for entry in self._entries}
        records = [self.folder.records[key] for e in self._entries for key in self._keys(e)]
        failed = {r.id: r.reason for r in records if r.condition == CLEAN and not r.predicted}
        if not (scored := [entry for entry in self._entries if entry.id not in failed]):
            raise InputError(f"no clip could be scored: {next(iter(failed.values()))}")
        checks = list(run_self_checks(self.evaluation, records, by_id, self._read, self.progress))
        observed = Observed(records, list(map(self._read, scored[:_CLIPS_TIMED])), checks)
        results = summarise_run(
            self.evaluation, observed, self.settings, self.folder.hashes, self.progress
        )
        self.folder.finish(results, records, frames=self.gallery is not None)
        return results

    def _timed(self, entries: Sequence[ClipEntry]) -> Iterator[ClipEntry]:
        for entry in self.progress(entries, "Reading files"):
            entry.check_timed(self._card.clip, self.settings.fps)
            yield entry

    def _keys(self, entry: ClipEntry) -> Iterator[Key]:
        for setup in self.evaluation.setups:
            info = setup.judge.engine.info
            for condition in (CLEAN, *setup.attacks):
                yield Key(entry.id, condition, info.name, info.defence)

    def _read(self, entry: ClipEntry) -> Clip:
        return entry.read(self._card.clip, self.settings.fps)

    def _keep(self, judged: Judged, places: dict[str, int]) -> None:
        """The records come last, so whatever they name is there."""
        entry, clip, records = judged.entry, judged.clip, [o.record for o in judged.outcomes]
        if clip is not None:
            original, examples = self._save(entry, clip, "original"), self.folder.examples
            for outcome in judged.outcomes:
                record = outcome.record
                record.original = original
                if record.condition == CLEAN:
                    clean = record
                elif outcome.judged is not None:
                    setup = setup_name(record.engine, record.defence)
                    record.saved = self._save(entry, outcome.judged.clip, setup, record.condition)
                    if self.gallery:
                        attack = self.evaluation.attacks[record.condition]
                        examples = self.gallery.offer(
                            examples, attack, clean, outcome, clip, places
                        )
            self.folder.keep_examples(examples)
            self._ask_source_model([r for r in records if r.condition == CLEAN], clip)
        self.folder.keep(records)

    def _ask_source_model(self, clean: Sequence[ClipRecord], clip: Clip) -> None:
        if self.source_model is None or not all(record.predicted for record in clean):
            return
        try:
            logits = self.source_model.run(clip[None])[0].tolist()
        except EngineError:
            return  # the engine's verdict stands; the clip is only left out of the comparison
        for record in clean:
            record.source_logits = logits

    def _save(self, entry: ClipEntry, clip: Clip, *under: str) -> str | None:
        if not self.settings.save_clips:
            return None
        return self.folder.save_clip(clip, self._card.clip, clip_id=entry.id, under=under)

    def _hashes(self) -> Hashes:
        evaluation, settings = self.evaluation, self.settings
        engines = {judge.engine.info.name: judge.engine.info.hash for judge in evaluation.judges}
        clips = {entry.id: [entry.label, entry.group, entry.file_hash] for entry in self._entries}
        defences = sorted(settings.plan.shipped_defences)
        return Hashes(
            model=hash_json([self._card.model_dump(), engines]),
            data=hash_json([clips, evaluation.stored and evaluation.stored.content_hash()]),
            settings=hash_json([defences, evaluation.seed, settings.fps, settings.save_clips]),
            device=hash_json(settings.device),
        )
