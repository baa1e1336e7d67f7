"""Writing a run, so that one that stops at any moment can be carried on."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, TypeAdapter, ValidationError

from cabinbench.bench.runs import folder as run_folder
from cabinbench.bench.runs.folder import (
    CLAIM,
    EXAMPLES,
    RECORDS,
    RESULTS,
    Examples,
    FinishedRun,
    StoredExamples,
)
from cabinbench.bench.runs.records import ClipRecord, ConditionKey
from cabinbench.bench.runs.results import FORMAT, Hashes, Results
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip
from cabinbench.core.reading import read_stored
from cabinbench.core.video.encoding import write_lossless
from cabinbench.core.writing import check_free, only_writer, safe_name, write_text

JOURNAL = "unfinished.jsonl"
Publish = Callable[[Path, FinishedRun], None]
"""Writes the pages for readers into a run's folder."""
_Clips = Mapping[str, tuple[tuple[str, ...], str]]
_log = logging.getLogger(__name__)
_LINE = TypeAdapter(list[ClipRecord])


class _Claim(BaseModel):
    format: int
    hashes: Hashes
    attacks: dict[str, str] = {}
    """For each SPEC, the hash of its settings and of any code of the user's."""
    clips: int = 0
    save_clips: bool = False


class RunWriter(ExitStack):
    """Writes only to a folder that is new, empty, or holds this same run."""

    hashes: Hashes
    _format: int

    def __init__(self, path: Path, frames: bool = True, save_clips: bool = False) -> None:
        super().__init__()
        check_free(path, marker=CLAIM, what="cabinbench run")
        self.path, self._is_locked = path, False
        self._records: dict[tuple[str, ConditionKey], ClipRecord] = {}
        self.examples: Examples = {}
        self.stills: dict[str, str] = {}
        self.keeps_frames = frames and run_folder.keeps_frames(path)
        self.saves_clips = save_clips and self.keeps_frames
        self.is_for_reuse = save_clips
        """Whether attacks go well past the line, as they do for clips that are kept."""
        if not self.keeps_frames and self._holds_verdicts:  # it goes on as it began
            self.is_for_reuse |= self._read_claim().save_clips or (path / run_folder.CLIPS).is_dir()
        if save_clips and not self.keeps_frames:
            if not self._holds_verdicts:
                raise InputError("--save-clips keeps footage, and --no-frames keeps none; drop one")
            _log.warning("%s keeps no footage, so no clips are saved", path)

    def get(self, clip_id: str, key: ConditionKey) -> ClipRecord | None:
        return self._records.get((clip_id, key))

    def finished_earlier(self) -> Results | None:
        if not (self.path / CLAIM).is_file():
            return None
        self._lock()
        file = self.path / RESULTS
        return read_stored(file, Results, newest_format=FORMAT) if file.is_file() else None

    @property
    def _holds_verdicts(self) -> bool:
        return any((self.path / name).exists() for name in (JOURNAL, RECORDS, RESULTS))

    def claim(
        self,
        hashes: Hashes,
        attacks: Mapping[str, str],
        clips: _Clips,
        *,
        format: int,
        can_mend: bool,
    ) -> None:
        """Take the folder, and read what was done before. `clips` has each one's labels and file
        hash. With `can_mend`, those that have no verdict yet may have been changed or dropped.
        """
        if not self._is_locked:
            self._lock()
            if (self.path / RESULTS).exists():
                raise InputError(f"another command has just written {self.path}; run this again")
        self.hashes, self._format, known = hashes, format, {}
        if self._holds_verdicts:
            held = self._read_claim()
            known, self.examples = held.attacks, run_folder.read_pictures(self.path).examples
            if (self.path / RECORDS).exists():
                self._remember(run_folder.read_records(self.path))
            self._remember(self._journalled())
            if can_mend and self._verdicts_hold_for(clips, held):
                held.hashes.data = hashes.data
            self._check_same(held, attacks)
            self._records = {key: r for key, r in self._records.items() if r.id in clips}
        else:  # it has no verdict, so any settings may take it
            (self.path / EXAMPLES).unlink(missing_ok=True)
        claim = _Claim(
            format=format,
            hashes=hashes,
            attacks={**known, **attacks},
            clips=len(clips),
            save_clips=self.is_for_reuse,
        )
        write_text(self.path / CLAIM, claim.model_dump_json(indent=2))
        if not self.keeps_frames:
            self.examples = {}
            run_folder.remove_footage(self.path)
            self._records = {key: r.without_frames() for key, r in self._records.items()}

    def keep(self, records: Sequence[ClipRecord]) -> None:
        """One clip's, as one line. Each starts afresh, in case the one before was cut short."""
        self._remember(records)
        if any(record.predicted for record in records):
            with (self.path / JOURNAL).open("ab") as journal:
                journal.write(b"\n" + _LINE.dump_json(list(records), exclude_none=True))
                journal.flush()
                os.fsync(journal.fileno())

    def keep_examples(self, examples: Examples) -> None:
        if examples is not self.examples:
            self.examples = examples
            stored = StoredExamples(format=self._format, examples=examples, stills=self.stills)
            write_text(self.path / EXAMPLES, stored.model_dump_json())

    def save_clip(self, clip: Clip, shape: ClipShape, clip_id: str, under: Sequence[str]) -> str:
        """Returns the path from the run folder."""
        name = safe_name(PurePosixPath(clip_id).stem, clip_id)
        relative = PurePosixPath(run_folder.CLIPS, *(safe_name(part, part) for part in under), name)
        write_lossless(self.path / f"{relative}.mkv", clip, shape)
        return f"{relative}.mkv"

    def finish(self, results: Results, records: Sequence[ClipRecord], publish: Publish) -> None:
        """`results.json` comes last, so a folder that has it is whole."""
        run_folder.write_records(self.path, records)
        self.keep_examples(dict(self.examples))
        publish(self.path, FinishedRun(results, records, self.examples, self.stills))
        stored = results.model_dump(mode="json", exclude_unset=True)
        write_text(self.path / RESULTS, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
        if len(records) == len(self._records):  # or it holds part of an attack that was left out
            (self.path / JOURNAL).unlink(missing_ok=True)

    def _read_claim(self) -> _Claim:
        return read_stored(self.path / CLAIM, _Claim, newest_format=FORMAT)

    def _lock(self) -> None:
        self.enter_context(only_writer(self.path))
        self._is_locked = True

    def _verdicts_hold_for(self, clips: _Clips, held: _Claim) -> bool:
        """Every clip that has a verdict is as it was, and the list hasn't grown."""
        scored = (record for record in self._records.values() if record.predicted)
        size = held.clips or len({record.id for record in self._records.values()})
        return len(clips) <= size and all(
            clips.get(r.id) == (r.all_labels, r.file_hash) for r in scored
        )

    def _check_same(self, held: _Claim, attacks: Mapping[str, str]) -> None:
        changed = [name for name, value in self.hashes if value != getattr(held.hashes, name)]
        what = " and ".join(changed).replace("device", "device or versions")
        if altered := [spec for spec, own in attacks.items() if held.attacks.get(spec, own) != own]:
            what = what or f"settings or files for {some_of(altered)}"
        if what:
            raise InputError(
                f"{self.path} holds another run (different {what}); give --out a new folder"
            )

    def _remember(self, records: Iterable[ClipRecord]) -> None:
        self._records |= {(record.id, record.key): record for record in records}

    def _journalled(self) -> Iterator[ClipRecord]:
        if (self.path / JOURNAL).exists():
            with (self.path / JOURNAL).open("rb") as journal:
                for line in journal:
                    with suppress(ValidationError):  # cut short, so that clip is judged again
                        yield from _LINE.validate_json(line)
