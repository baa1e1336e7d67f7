"""What a round trip plays: a list of drives, one video, or clips end to end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from cabinbench.bench.streams.playlists import PlaybackOptions, ReplayInputReader
from cabinbench.bench.streams.truth import SourceTruth
from cabinbench.core.data.drive_lists import read_drives
from cabinbench.core.data.drives import Drive, Span, merge_spans
from cabinbench.core.data.groups import joined_by_links
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of, suggest
from cabinbench.core.hashes import hash_bytes, hash_json, hash_path
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.text import counted, safe_text
from cabinbench.core.tracks import split_track
from cabinbench.core.video.playback import play
from cabinbench.device_profiles.profiles import Camera
from cabinbench.runtime.replay.playlist import PlaylistItem
from cabinbench.runtime.sources import file_source

_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14


class FleetOptions(PlaybackOptions, total=False):
    alarm: str | None
    """With no model: the label of the incidents."""


@dataclass(frozen=True)
class Recording:
    """One drive, or clips that are played end to end as if they were one."""

    name: str
    parts: Sequence[PlaylistItem]
    files: Mapping[Path, str]
    """Each with its fingerprint."""
    incidents: Mapping[str, Sequence[Sequence[Span]]]
    """For each alarm, and then for each part, in that part's own seconds."""
    fingerprint: str
    """It changes with the footage, and not with the files' names."""
    splits: frozenset[str] = frozenset()
    start: float = 0
    """The second of the video at which playing begins."""

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(part.group or self.name for part in self.parts))

    def truth(self, alarm: str, edges: Sequence[float]) -> SourceTruth:
        """`edges` are the seconds at which each joined video began to play, and then the end."""
        spans = list(pairwise(self.start + edge for edge in edges))
        incidents, attacked, groups = list[Span](), list[Span](), list[str | None]()
        for part, own in zip(self.parts, self.incidents[alarm], strict=True):
            videos = spans[len(groups) :][: len(part.joins) + 1]
            incidents += _placed(own, videos[0][0], videos[-1][1])
            attacked += _placed(part.attacked, videos[0][0], videos[-1][1])
            groups += [part.group] * len(videos)
        return SourceTruth(merge_spans(incidents), merge_spans(attacked), spans, groups)


def _placed(spans: Sequence[Span], start: float, end: float) -> Iterator[Span]:
    return ((min(start + first, end), min(start + last, end)) for first, last in spans)


@dataclass
class Fleet:
    title: str
    drives: list[Recording]
    alarms: tuple[str, ...]
    is_list: bool = False
    grouped: bool = True
    """Whether it is known which videos share a source. A listed drive is a source at least."""
    attack: str | None = None
    """The SPEC of an attack that is already in the pixels."""
    cautions: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @cached_property
    def file_hashes(self) -> set[str]:
        """This reads every byte."""
        return {hash_path(file) for file in {f for drive in self.drives for f in drive.files}}


def read_fleet(source: str | None, options: FleetOptions, card: ModelCard | None = None) -> Fleet:
    if card and not card.alarms:
        raise InputError(f"{card.name} has no 'alarm' label, so there are no alarms to score")
    events = options.get("events")
    if source is not None:
        fleet = _read_source(source, options, card)
    elif events:
        fleet = _read_list(Path(events), options, card)
    else:
        raise InputError("give a list of drives with --events, or a video or clips as SOURCE")
    fleet.title += f", split {options['split']}" if options.get("split") else ""
    return fleet


def fingerprint_of(file: Path) -> str:
    """A hash of its size and of samples from all over it, since a fleet's files hold terabytes."""
    path, track = split_track(file)
    if path.is_dir():
        files = sorted(filter(Path.is_file, path.iterdir()))
        return hash_json([track, [(each.name, fingerprint_of(each)) for each in files]])
    size, samples = path.stat().st_size, []
    with path.open("rb") as opened:
        for place in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            opened.seek(place)
            samples.append(opened.read(_SAMPLE_BYTES))
    return hash_json([track, size, hash_bytes(b"".join(samples))])


def _read_source(source: str, options: FleetOptions, card: ModelCard | None) -> Fleet:
    alarms: list[str | None] = [*card.alarms] if card else [options.get("alarm")]
    read = {
        alarm or "alarm": ReplayInputReader(source, options, alarm, card).read(Camera())
        for alarm in alarms
    }
    first, (video, track) = next(iter(read.values())), split_track(Path(source))
    name = safe_text(video.name + ("" if track is None else f"#{track}"))
    if not (first.files and first.incidents_known):
        raise InputError(
            "give labelled clips, or a recording with --events (a header alone if none)"
        )
    if any(each.files != first.files for each in read.values()):
        raise InputError(f"{source} has other clips for each alarm; give its clip list instead")
    incidents = {alarm: [part.incidents for part in each.parts] for alarm, each in read.items()}
    fps, is_one_video = options.get("fps"), not first.excerpts
    files = {file: fingerprint_of(file) for file in dict.fromkeys(first.files)}
    identity = [[files[file] for file in first.files], first.excerpts, fps]
    parts = [_threaded(first.parts[0], first.files[0], fps)] if is_one_video else first.parts
    drive = Recording(name, parts, files, incidents, hash_json(identity), first.splits)
    cautions = list(dict.fromkeys(note for each in read.values() for note in each.cautions))
    known = first.grouped, first.attack, cautions, first.unreadable
    return Fleet(name, [drive], tuple(read), False, *known)


def _read_list(events: Path, options: FleetOptions, card: ModelCard | None) -> Fleet:
    if options.get("condition"):
        raise InputError("--condition goes with a run only")
    missing: list[str] = []
    drives = read_drives(
        events, card, options, split=options.get("split"), on_missing=missing.extend
    )
    alarms = tuple(card.alarms) if card else (_only_label(drives, options.get("alarm"), events),)
    fleet = Fleet(events.name, [], alarms, is_list=True)
    if missing:
        fleet.cautions.append(
            f"Left out {counted(len(missing), 'missing video')}: {some_of(missing)}."
        )
    labels = {incident.label for drive in drives for incident in drive.incidents}
    if card and (unknown := sorted(labels - {"", *card.labels, *alarms})):
        fleet.cautions.append(
            f"The model has no label {some_of(unknown)}, so those incidents count as quiet time."
        )
    content = {drive.id: fingerprint_of(drive.file) for drive in drives}
    groups = joined_by_links((drive.group, content[drive.id]) for drive in drives)
    if copies := len(drives) - len(set(content.values())):
        fleet.cautions.append(f"Copies of a video count as one source, and the list has {copies}.")
    for drive in drives:
        try:
            fleet.drives.append(_recording(drive, alarms, groups[drive.group], content[drive.id]))
        except UnreadableVideoError as error:
            fleet.unreadable.append(safe_text(str(error)))
    if not fleet.drives:
        raise InputError(f"no drive of {events} can be read: {fleet.unreadable[0]}")
    return fleet


def _recording(drive: Drive, alarms: Sequence[str], group: str, content: str) -> Recording:
    start = float(drive.excerpt.start) if drive.excerpt else 0
    incidents = {
        alarm: [
            merge_spans(
                (max(0, incident.start - start), incident.end - start)
                for incident in drive.incidents
                if incident.label in (alarm, "") and incident.end >= start
            )
        ]
        for alarm in alarms
    }
    file = drive.file.absolute()  # a worker may be in another folder
    source = file_source(str(file), drive.fps, drive.excerpt)
    part = PlaylistItem(source, incidents[alarms[0]][0], group=group)
    part = part if drive.excerpt else _threaded(part, file, drive.fps)
    fingerprint = hash_json([content, str(drive.excerpt), drive.fps])
    splits = frozenset([drive.split])
    return Recording(drive.id, [part], {file: content}, incidents, fingerprint, splits, start)


def _threaded(part: PlaylistItem, file: Path, fps: float | None) -> PlaylistItem:
    """On one thread, decoding would be the slowest stage of a long drive."""
    connect = partial(play, file, fps=fps, threaded=True)
    return replace(part, source=replace(part.source, connect=connect))


def _only_label(drives: Sequence[Drive], given: str | None, events: Path) -> str:
    labels = tuple(sorted({each.label for drive in drives for each in drive.incidents} - {""}))
    if not labels:
        return given or "alarm"
    if given is None and labels[1:]:
        raise InputError(f"{events} has the labels {some_of(labels)}; name one with --alarm")
    if (index := find_label(given or labels[0], labels)) is None:
        raise InputError(f"{events} has no label '{given}'; {suggest(str(given), labels)}")
    return labels[index]
