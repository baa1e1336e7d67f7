"""An earlier run's saved clips, to be judged again on another engine."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, PrivateAttr

from cabinbench.attacks.base import Attack, Proposal, Threat
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.configurable import UserCode
from cabinbench.attacks.specs import look_up_attack
from cabinbench.bench.runs.folder import RECORDS, RESULTS, read_finished
from cabinbench.bench.runs.records import ClipRecord, Verdict
from cabinbench.bench.runs.results import CLEAN, Condition
from cabinbench.core.data.clip_sets import ClipEntry, label_fields
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.settings import validate
from cabinbench.core.text import safe_text
from cabinbench.core.video.clips import read_clip
from cabinbench.core.video.windows import Window, WindowedVideo, needs_windows


class _SavedUserAttack(Attack):
    """Stands for a user's attack whose clips were saved, so that its code needn't be at hand."""

    model_config = ConfigDict(extra="allow")
    _condition: Condition = PrivateAttr()

    @property
    def access(self) -> str | None:  # type: ignore[override]
        return self._condition.access

    @property
    def aim(self) -> str | None:
        return self.model_dump().get("target") if self._has_budget else None

    @property
    def _has_budget(self) -> bool:
        return self.model_dump().keys() >= BudgetedAttack.model_fields.keys()

    def describe(self) -> str:
        return self._condition.description or ""

    def threat(self, shape: ClipShape) -> Threat:
        if not self._has_budget:
            return super().threat(shape)
        return BudgetedAttack(**self.model_dump(include={"eps", "norm", "frame"})).pixel_budget


def restore_attack(condition: Condition, where: object, code: UserCode | None = None) -> Attack:
    """With the settings that a run stored. It runs no code of the user's."""
    if code is None:
        kind: type[Attack] = look_up_attack(condition.kind)
        return validate(kind, condition.settings, where=where)
    attack = _SavedUserAttack(**condition.settings or {})
    attack._condition, attack._user_code = condition, code.model_copy(update={"file": None})
    return attack


def _check_same_alarms(folder: Path, earlier: ModelCard, card: ModelCard) -> None:
    """Clips are crafted against one alarm, and a row of windows needs the live loop's windows."""
    has_several = earlier.has_several_alarms or card.has_several_alarms
    if has_several and earlier.alarms.keys() != card.alarms.keys():
        raise InputError(f"{folder} was made for a model with another 'alarm'")
    if (earlier.longest_row > 1) != (card.longest_row > 1):
        raise InputError(f"{folder} was made for a model with another 'windows_in_a_row'")


class SavedClips:
    """`--from-run`: the clean and attacked frames that a run kept with `--save-clips`."""

    def __init__(self, folder: Path, card: ModelCard | None = None) -> None:
        self.folder = folder.absolute()  # a worker may start elsewhere
        self.results, records = read_finished(folder)
        for key in ("labels", "clip"):
            if card and getattr(self.results.model, key) != getattr(card, key):
                raise InputError(f"{folder} was made for a model with another '{key}'")
        if card:
            _check_same_alarms(folder, self.results.model, card)
        self.name, user_code = safe_text(str(folder)), self.results.user_code
        self.attacks = {
            condition.name: restore_attack(
                condition, folder / RESULTS, user_code.get(condition.name)
            )
            for condition in self.results.attacks
        }
        self._records: dict[tuple[str, str], list[ClipRecord]] = defaultdict(list)
        for record in records:
            self._records[record.id, record.condition].append(record)
        self._clean = [same[0] for (_, name), same in self._records.items() if name == CLEAN]
        if not any(record.original for record in self._clean):
            raise InputError(f"{folder} kept no clips; make it again with --save-clips")
        if card and any(
            needs_windows(card, r.seconds, r.clip_seconds) and not r.windows for r in self._clean
        ):
            raise InputError(
                f"{folder} kept only the middle of each long video, as its model had no 'alarm'; "
                "make it again with this model"
            )
        parts = (part for record in records for part in (record, *(record.windows or ())))
        self._files = sorted({path for r in parts for path in (r.saved, r.original) if path})
        self._check_files()

    def check_made_for(self, source_logits: list[list[float]] | None) -> None:
        """Clips crafted for other weights rarely fool these, which would look like robustness."""
        theirs = self.results.source_logits
        if self.attacks and theirs and source_logits:
            # Less each clip's mean, since a softmax loses it.
            first, second = (
                np.subtract(x, np.mean(x, 1, keepdims=True)) for x in (theirs, source_logits)
            )
            if not np.allclose(
                first, second, atol=0.01 * np.median(np.abs(first)) + 1e-3, rtol=0.01
            ):
                raise InputError(
                    f"{self.folder} was crafted for other weights ({self.results.model.name}); "
                    "craft it again on this model"
                )

    def entries(self) -> list[ClipEntry]:
        """Each with the saved clean frames as its file."""
        labels = self.results.model.labels
        if unknown := {label for r in self._clean for label in r.all_labels} - set(labels):
            raise InputError(f"{self.folder / RECORDS} is damaged: no label {some_of(unknown)}")
        return [
            ClipEntry(
                id=r.id,
                path=r.path,
                file=self.folder / (r.original or ""),
                group=r.group,
                split=r.split,
                file_hash=r.file_hash,
                grouped=r.grouped,
                columns=r.columns,
                **label_fields(r.all_labels, labels),
            )
            for r in self._clean
        ]

    def saved_under(
        self, condition: str, alarm: str | None = None
    ) -> list[tuple[ClipRecord, Path]]:
        """Each clip that has frames for it, from the first engine that kept any. Where the run has
        several alarms, `alarm` says whose; without it, any will do.
        """
        kept = "original" if condition == CLEAN else "saved"
        each = (
            [r for r in self._records_of(c.id, condition, alarm) if getattr(r, kept)]
            for c in self._clean
        )
        return [(same[0], self.folder / getattr(same[0], kept)) for same in each if same]

    def read(self, clip_id: str) -> WindowedVideo:
        """The clean frames that the earlier run judged."""
        record, shape = self._records[clip_id, CLEAN][0], self.results.model.clip
        if not record.original:
            raise UnreadableVideoError(record.reason or "the earlier run didn't save it")
        windows = (
            Window(read_clip(self.folder / str(part.original), shape), part.start)
            for part in record.windows or [record]
        )
        return WindowedVideo(windows, record.seconds, record.clip_seconds)

    def proposal(
        self, clip_id: str, start: float | None, spec: str, engine: EngineInfo, alarm: str | None
    ) -> Proposal | Verdict:
        """The clip that was made against the same defence and precision, or else the nearest.
        If there is none, the verdict says why.
        """
        precisions = {engine.name: engine.precision for engine in self.results.engines}
        records = sorted(
            (
                r
                for r in self._records_of(clip_id, spec, alarm)
                if r.defence in (None, engine.defence)
            ),
            key=lambda r: (
                r.defence != engine.defence,
                precisions.get(r.engine) != engine.precision,
            ),
        )
        verdicts = [(record.defence, own) for record in records if (own := record.window_at(start))]
        for defence, verdict in verdicts:
            if verdict.saved:
                try:
                    clip = read_clip(self.folder / verdict.saved, self.results.model.clip)
                except UnreadableVideoError as error:
                    return Verdict(status="unreadable", reason=safe_text(str(error)))
                fools_source = verdict.fools_source if defence == engine.defence else None
                return Proposal(
                    clip, None, fools_source, verdict.text, verdict.layout, is_saved=True
                )
        failed = next((verdict for _, verdict in verdicts if verdict.reason), None)
        if failed and failed.status != "engine_failed":
            return Verdict(status=failed.status, reason=f"in the earlier run: {failed.reason}")
        reason = "the earlier run's engine didn't have it right when clean"
        return Verdict(status="not_crafted", reason=reason)

    def content_hash(self) -> str:
        return hash_json({path: hash_path(self.folder / path) for path in self._files})

    def _records_of(self, clip_id: str, condition: str, alarm: str | None) -> list[ClipRecord]:
        return [
            r for r in self._records[clip_id, condition] if not alarm or r.alarm in (alarm, None)
        ]

    def _check_files(self) -> None:
        root = self.folder.resolve()
        for path in self._files:
            if not (root / path).resolve().is_relative_to(root):
                raise InputError(f"{self.folder / RECORDS} names {path}, which is outside the run")
        if missing := [path for path in self._files if not (root / path).is_file()]:
            raise InputError(f"{self.folder} lacks {len(missing)} saved clips: {some_of(missing)}")
