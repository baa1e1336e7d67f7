"""From videos to their verdicts: threads decode ahead, and lanes judge each clip as it comes."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, pairwise

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.lanes import LaneJob, Lanes
from cabinbench.bench.evaluation.outcomes import CleanClip, JudgedVideo, Outcome, PendingVideo
from cabinbench.bench.evaluation.window_verdicts import WindowOutcomes
from cabinbench.bench.runs.records import ConditionKey
from cabinbench.core.bags.files import is_bag
from cabinbench.core.read_ahead import map_ahead, read_ahead
from cabinbench.core.tracks import split_track

_MOST_DECODERS = 8
_OPENING_A_BAG = threading.Lock()  # a compressed one is unpacked to disk, and only two are kept
_BACKLOG = 4  # for each lane: a video's windows that may be judged ahead of its slowest one


@dataclass
class _Video:
    """Its windows are judged in any order, and `outcomes` gets them in theirs."""

    outcomes: WindowOutcomes
    clips: Iterator[CleanClip]
    started: int = 0
    added: int = 0
    is_read: bool = False
    early: dict[int, tuple[CleanClip, dict[ConditionKey, Outcome]]] = field(default_factory=dict)

    def is_judged(self) -> bool:
        while self.added in self.early:
            self.outcomes.add(*self.early.pop(self.added))
            self.added += 1
        return self.is_read and self.added == self.started


_Judged = tuple[_Video, int, CleanClip | None, dict[ConditionKey, Outcome]]


@dataclass(frozen=True)
class VideoJudge:
    evaluator: Evaluator
    lanes: Lanes
    cores: int = 1

    def judge(self, videos: Sequence[PendingVideo]) -> list[JudgedVideo]:
        return list(self.map(videos))

    def map(self, videos: Iterable[PendingVideo]) -> Generator[JudgedVideo, None, None]:
        """Yield each video as soon as it is judged."""
        with closing(self._jobs(videos)) as jobs, closing(self.lanes.map(jobs)) as judged:
            for video, number, clip, outcomes in judged:
                if clip:
                    video.early[number] = clip, outcomes
                if video.is_judged():
                    yield video.outcomes.combine(self.evaluator.keys)

    def _jobs(
        self, videos: Iterable[PendingVideo]
    ) -> Generator[LaneJob[_Judged] | None, None, None]:
        for video in map_ahead(self._open, videos, ahead=min(self.cores, _MOST_DECODERS)):
            clips = chain([next(video.clips, None)], video.clips, [None])
            for number, (clip, following) in enumerate(pairwise(clips)):
                while video.started - video.added >= _BACKLOG * self.lanes.room:
                    yield None
                video.started, video.is_read = video.started + bool(clip), following is None
                yield partial(_judge, video, number, clip)

    def _open(self, pending: PendingVideo) -> _Video:
        """Decode a short video whole, and of a long one the beginning."""
        outcomes = WindowOutcomes(pending, self.evaluator.engines[0].card)
        clips = outcomes.read_clips(self.evaluator.saved)
        with _OPENING_A_BAG if is_bag(split_track(pending.entry.file)[0]) else nullcontext():
            first = list(islice(clips, 2))
        later = chain.from_iterable(read_ahead(clips, size=1, ahead=2)) if first[1:] else ()
        return _Video(outcomes, chain(first, later))


def _judge(video: _Video, number: int, clip: CleanClip | None, evaluator: Evaluator) -> _Judged:
    """An unreadable video has no clip."""
    return video, number, clip, evaluator.judge_clip(clip) if clip else {}
