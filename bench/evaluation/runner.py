"""A whole run: every clip judged once, the engines timed, and the folder written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from cabinbench.bench.evaluation.clip_work import ClipReader, Executor, Judged, Task
from cabinbench.bench.evaluation.evaluator import Bout, Evaluation
from cabinbench.bench.evaluation.gallery import Gallery
from cabinbench.bench.evaluation.groups import with_copies_joined
from cabinbench.bench.evaluation.real_attempt import AttemptCheck
from cabinbench.bench.evaluation.self_checks import run_self_checks
from cabinbench.bench.evaluation.summary import Observed, RunSettings, summarise_run
from cabinbench.bench.evaluation.sweeping import Outcome
from cabinbench.bench.runs.results import CLEAN, ClipRecord, Hashes, Results, setup_name
from cabinbench.bench.runs.writer import Key, Publish, RunWriter
from cabinbench.core.data.clip_sets import ClipEntry, with_hashes
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Backend, Clip

if TYPE_CHECKING:
    from cabinbench.models.network import Network

_CLIPS_TIMED = 4
_MAY_PASS = ("unreadable", "engine_failed", "attack_failed")  # a lost mount, a full GPU


@dataclass
class Run:
    evaluation: Evaluation
    settings: RunSettings
    folder: RunWriter
    progress: Progress
    gallery: Gallery
    source_model: Backend | None = None
    """The PyTorch model, to compare the engines with on the clean clips."""
    load_network: "Callable[[], Network] | None" = None
    """Gives the model for gradients, where there is one."""

    @property
    def _card(self) -> ModelCard:
        return self.evaluation.engines[0].card

    def prepare(self, entries: Sequence[ClipEntry]) -> list[Task]:
        """Takes the folder, and returns the work that it doesn't hold yet."""
        stored = self.evaluation.stored
        self._entries = with_copies_joined(entries if stored else with_hashes(self._timed(entries)))
        attacks = self.evaluation.attacks.items()
        labels = self._card.labels
        self.folder.claim(
            self._hashes(),
            {spec: hash_json(attack.model_dump(mode="json")) for spec, attack in attacks},
            {entry.id: (labels[entry.label], entry.file_hash) for entry in self._entries},
            can_mend=stored is None,
        )
        tasks = []
        for entry in self._entries:
            known = ((key.condition, self.folder.records.get(key)) for key in self._keys(entry))
            left = {name for name, record in known if not self._is_final(record)}
            if left:
                done = frozenset(() if CLEAN in left else set(self.evaluation.attacks) - left)
                tasks.append(Task(entry, done, self._saving))
        return tasks

    def judge(self, tasks: Sequence[Task], executor: Executor) -> None:
        size, places = self.evaluation.clips_at_once, {e.id: n for n, e in enumerate(self._entries)}
        groups = (tasks[start : start + size] for start in range(0, len(tasks), size))
        arriving = chain.from_iterable(executor.map(groups))
        for _ in self.progress(tasks, "Judging clips"):
            self._keep(next(arriving), places)

    def finish(self, publish: Publish) -> Results:
        by_id = {entry.id: entry for entry in self._entries}
        reader = ClipReader(self._card, self.settings.fps, self.evaluation.stored)

        def read(record: ClipRecord) -> Bout:
            return reader.bout(by_id[record.id], record.start)

        records = [self._record(key, entry) for entry in self._entries for key in self._keys(entry)]
        clean = [record for record in records if record.condition == CLEAN]
        failed = {record.id: record.reason for record in clean if not record.predicted}
        if not (scored := list({r.id: r for r in clean if r.id not in failed}.values())):
            raise InputError(f"no clip could be scored: {next(iter(failed.values()))}")
        observed = Observed(
            records,
            [read(record).clip for record in scored[:_CLIPS_TIMED]],
            list(run_self_checks(self.evaluation, records, read, self.progress)),
            AttemptCheck(self.evaluation, read, self.load_network),
        )
        results = summarise_run(
            self.evaluation, observed, self.settings, self.folder.hashes, self.progress
        )
        self.folder.finish(results, records, publish)
        return results

    @property
    def _saving(self) -> bool:
        return self.settings.save_clips and self.folder.keeps_frames

    def _is_final(self, record: ClipRecord | None) -> bool:
        if record is None or record.status in _MAY_PASS:
            return False
        # Format 1 kept no length, and judged only the middle of a long video.
        return bool(record.seconds or self.evaluation.stored or not self._card.clip.seconds)

    def _record(self, key: Key, entry: ClipEntry) -> ClipRecord:
        """With what the list says of the clip now, as groups may have been added since."""
        record = self.folder.records[key]
        for part in (record, *(record.windows or ())):
            part.group, part.grouped, part.split = entry.group, entry.grouped, entry.split
        return record

    def _timed(self, entries: Sequence[ClipEntry]) -> Iterator[ClipEntry]:
        for entry in self.progress(entries, "Reading files"):
            entry.check_timed(self._card.clip)
            yield entry

    def _keys(self, entry: ClipEntry) -> Iterator[Key]:
        for setup in self.evaluation.setups:
            info = setup.judge.engine.info
            for condition in (CLEAN, *setup.attacks):
                yield Key(entry.id, condition, info.name, info.defence)

    def _keep(self, judged: Judged, places: dict[str, int]) -> None:
        """The records come last, so whatever they name is there."""
        if self._saving:
            self._save_frames(judged)
        examples = self.folder.examples
        for outcome in judged.outcomes:
            record = outcome.record
            if record.condition == CLEAN:
                clean = record
            elif self.folder.keeps_frames and (before := clean.window_at(record.start)):
                attack = self.evaluation.attacks[record.condition]
                examples = self.gallery.offer(examples, attack, before, outcome, places)
        self.folder.keep_examples(examples)
        self._ask_source_model([o for o in judged.outcomes if o.record.condition == CLEAN])
        self.folder.keep([outcome.record for outcome in judged.outcomes])

    def _ask_source_model(self, clean: Sequence[Outcome]) -> None:
        if self.source_model is None or not all(outcome.record.predicted for outcome in clean):
            return
        clips = {o.record.start: o.original for o in clean if o.original is not None}
        try:
            logits = {start: self.source_model.run(clip[None])[0] for start, clip in clips.items()}
        except EngineError:
            return  # the engine's verdict stands; the clip is only left out of the comparison
        for outcome in clean:
            outcome.record.source_logits = logits[outcome.record.start].tolist()

    def _save_frames(self, judged: Judged) -> None:
        paths: dict[tuple[object, ...], str] = {}

        def save(clip: Clip, start: float | None, *under: str) -> str:
            if (key := (start, *under)) not in paths:
                name = judged.entry.id + ("" if start is None else f"@{start!r}")
                paths[key] = self.folder.save_clip(clip, self._card.clip, clip_id=name, under=under)
            return paths[key]

        for part in (part for whole in judged.outcomes for part in (whole, *whole.windows)):
            record = part.record
            if part.original is not None:
                record.original = save(part.original, record.start, "original")
            if part.judged is not None:
                setup = setup_name(record.engine, record.defence)
                record.saved = save(part.judged.clip, record.start, setup, record.condition)

    def _hashes(self) -> Hashes:
        evaluation, settings = self.evaluation, self.settings
        engines = {engine.info.name: engine.info.hash for engine in evaluation.engines}
        clips = {entry.id: [entry.label, entry.group, entry.file_hash] for entry in self._entries}
        defences = sorted(settings.plan.shipped_defences)
        return Hashes(
            model=hash_json([self._card.model_dump(), engines]),
            data=hash_json([clips, evaluation.stored and evaluation.stored.content_hash()]),
            settings=hash_json([defences, evaluation.seed, settings.fps, settings.save_clips]),
            device=hash_json(settings.device),
        )
