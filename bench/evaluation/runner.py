"""The bookkeeping of a run: what is left to judge, and keeping what has been."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.job import describe_device
from cabinbench.bench.evaluation.gallery import Gallery
from cabinbench.bench.evaluation.outcomes import CleanClip, JudgedVideo, Outcome, PendingVideo
from cabinbench.bench.evaluation.pictures import lossless_frame
from cabinbench.bench.runs.notable_clips import WorstClips
from cabinbench.bench.runs.records import ClipRecord, ConditionKey, Verdict
from cabinbench.bench.runs.results import CLEAN, Hashes
from cabinbench.bench.runs.writer import RunWriter
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.hashes import hash_json
from cabinbench.core.protocols import Clip
from cabinbench.engines.loader import EngineLoader

if TYPE_CHECKING:
    from cabinbench.models.network import Network

_RETRIED = ("unreadable", "engine_failed", "attack_failed")  # a lost mount, a full GPU
_log = logging.getLogger(__name__)


class Run:
    """It takes the folder when it is made. Only the command's own process writes there."""

    def __init__(
        self,
        evaluator: Evaluator,
        loader: EngineLoader,
        entries: Sequence[ClipEntry],
        folder: RunWriter,
        code_hash: str | None = None,
    ) -> None:
        """`code_hash` stands for a model's code, where no engine's hash covers it."""
        self._evaluator, self._entries, self._folder = evaluator, entries, folder
        self._by_id = {entry.id: entry for entry in entries}
        self._card, model = evaluator.engines[0].card, loader.model

        def explained() -> "Network | None":
            if not find_spec("captum"):
                return None
            if model.has_network:
                return model.network
            return evaluator.network if evaluator.has_gradients else None

        self._gallery, self._warned = Gallery(self._card, entries, explained), set[str]()
        self._rules = {setup.alarm: setup.engine.rule for setup in evaluator.setups}
        folder.claim(
            self._hashes(code_hash),
            evaluator.plan.hashes(),
            {entry.id: (entry.labels, entry.file_hash) for entry in entries},
            format=evaluator.plan.format_for(self._card, entries),
            can_mend=not evaluator.saved,
        )

    def pending_videos(self) -> list[PendingVideo]:
        """Those that the folder lacks."""
        videos, keys, attacks = [], self._evaluator.keys, self._evaluator.plan.attacks
        for entry in self._entries:
            left = {k.condition for k in keys if not self._is_final(self._folder.get(entry.id, k))}
            if left:
                done = frozenset(() if CLEAN in left else attacks.keys() - left)
                videos.append(PendingVideo(entry, done, self._folder.saves_clips))
        if known := len(self._entries) - len(videos):
            path = self._folder.path
            _log.info("%s has %d of the %d clips already", path, known, len(self._entries))
        return videos

    def keep(self, video: JudgedVideo) -> None:
        """The records are written last, so that any file that they name is there."""
        paths: dict[object, str] = {}
        source_logits: dict[float | None, list[float] | None] = {}
        for key, outcome in video.outcomes.items():
            start, clip = outcome.verdict.start, outcome.original
            if key.condition == CLEAN and clip is not None and start not in source_logits:
                source_logits[start] = outcome.source_logits or self._evaluator.source_logits(clip)
        records = {key: self._record(video, key, paths, source_logits) for key in video.outcomes}
        examples = self._folder.examples
        for key, record in records.items():
            attack = self._evaluator.plan.attacks.get(key.condition)
            if attack and self._folder.keeps_frames:
                clean = records[key._replace(condition=CLEAN)]
                examples = self._gallery.offer(examples, attack, clean, record, video.outcomes[key])
            is_users = (attack and attack.user_code) or key.defence
            if is_users and record.reason and record.status != "unreadable":
                self._warn_once(f"{key.condition} on {key.setup}: {record.reason}")
        self._folder.keep_examples(examples)
        self._folder.keep(list(records.values()))

    def records(self) -> list[ClipRecord]:
        """In the list's order, and with what the list says now, as columns may have been added."""
        keys = self._evaluator.keys
        return [
            record.model_copy(update=_from_the_list(entry))
            for entry in self._entries
            for key in keys
            if (record := self._folder.get(entry.id, key))
        ]

    def read(self, record: ClipRecord) -> CleanClip:
        """The clean clip that a record is about."""
        return self._evaluator.read_clip(self._by_id[record.id], record.start, record.alarm)

    def keep_stills(self, worst: WorstClips) -> None:
        """The middle frame of each, as the model sees it."""
        stills = self._folder.stills
        for clip in (*worst.wrong, *worst.fooled) if self._folder.keeps_frames else ():
            if clip.key not in stills:
                with suppress(UnreadableVideoError):  # since it was judged; its verdict stands
                    frames = self._evaluator.read_clip(self._by_id[clip.id], clip.start).frames
                    stills[clip.key] = lossless_frame(frames[len(frames) // 2])

    def _record(
        self,
        video: JudgedVideo,
        key: ConditionKey,
        paths: dict[object, str],
        source_logits: Mapping[float | None, list[float] | None],
    ) -> ClipRecord:
        """Every new record is built here."""
        entry, outcome = video.entry, video.outcomes[key]
        is_clean = key.condition == CLEAN and outcome.verdict.predicted is not None

        def save(clip: Clip | None, start: float | None, *under: str) -> str | None:
            if clip is None or not self._folder.saves_clips:
                return None
            if (place := (start, *under)) not in paths:
                name = entry.id + ("" if start is None else f"@{start!r}")
                paths[place] = self._folder.save_clip(clip, self._card.clip, name, under)
            return paths[place]

        def with_paths(part: Outcome) -> Verdict:
            start, attacked = part.verdict.start, part.proposal.clip if part.proposal else None
            return part.noting(
                original=save(part.original, start, "original"),
                saved=save(attacked, start, key.setup, key.condition),
                windows=[with_paths(window) for window in part.windows] or None,
            ).verdict

        rule = self._rules[key.alarm]
        return ClipRecord(
            id=entry.id,
            path=entry.path,
            label=rule.name_of(rule.truth(entry.labels)),
            labels=entry.labels if key.alarm or len(entry.labels) != 1 else None,
            **_from_the_list(entry),
            file_hash=entry.file_hash,
            seconds=video.seconds,
            clip_seconds=video.clip_seconds,
            source_logits=source_logits.get(outcome.verdict.start) if is_clean else None,
            **key._asdict(),
            **dict(with_paths(outcome)),
        )

    def _is_final(self, record: ClipRecord | None) -> bool:
        if record is None or record.status in _RETRIED:
            return False
        # Format 1 kept no length, and judged only the middle of a long video.
        return bool(record.seconds or self._evaluator.saved or not self._card.clip.seconds)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 5:
            self._warned.add(message)
            _log.warning("%s", message)

    def _hashes(self, code_hash: str | None) -> Hashes:
        evaluator, saved = self._evaluator, self._evaluator.saved
        engines = {engine.info.name: engine.info.hash for engine in evaluator.engines}
        clips = {e.id: [e.label, e.group, e.file_hash, *e.labels[1:]] for e in self._entries}
        defences, fps = sorted(evaluator.plan.shipped_defences), self._entries[0].fps
        return Hashes(
            model=hash_json([self._card.model_dump(), engines, *filter(None, [code_hash])]),
            data=hash_json([clips, saved and saved.content_hash()]),
            settings=hash_json([defences, evaluator.seed, fps, self._folder.is_for_reuse]),
            device=hash_json(describe_device(evaluator.engines)),
        )


def _from_the_list(entry: ClipEntry) -> dict[str, Any]:
    """The fields of a record that no verdict depends on."""
    return {
        "group": entry.group,
        "grouped": entry.grouped,
        "split": entry.split,
        "columns": dict(entry.columns),
    }
