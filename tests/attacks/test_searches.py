import numpy as np
import pytest

from cabinbench.attacks.base import Sample
from cabinbench.attacks.bsc.agent import query_layouts
from cabinbench.attacks.bsc.canvas import Canvas
from cabinbench.attacks.bsc.comments import Placement, rasterise
from cabinbench.attacks.bsc.layout_search import LayoutSearch
from cabinbench.attacks.bsc.texts import ORDINARY_TEXTS, PAPER_TEXT
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.saliency.static import salient_pixels
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.engines.queries import QueryCounter
from tests.support import CARD, FunctionEngine, grey, queried

SHAPE = ClipShape(frames=2, height=112, width=100)
BLACK = grey(0, SHAPE)
COMMENTS = rasterise("two people are standing in a room", 9, SHAPE)
FIXED = f"text={PAPER_TEXT},speed=paper"
SEARCHES = ["local", "rl", "bh", "random"]


def attack(spec, lead, clip=BLACK, seed=0):
    return queried(spec, lead, clip, CARD.model_copy(update={"clip": SHAPE}), seed)


def lower_left(clip):
    """Needs nearly all four comments stacked over the lower left."""
    return clip[:, 60:, :50].mean() - 33


@pytest.mark.parametrize(
    "spec",
    [f"{kind}:search={name}" for kind in ("bsc", "patch") for name in SEARCHES] + ["square:eps=4"],
)
def test_a_failed_search_spends_exactly_its_budget(spec):
    record, _, seen = attack(f"{spec},queries=77", lambda clip: -1 - clip.mean() / 255)
    assert (record.status, record.queries, record.queries_spent, len(seen)) == ("held", 77, 77, 77)


@pytest.mark.parametrize("search", SEARCHES)
def test_the_first_success_is_counted_and_has_no_overlap(search):
    def lead(clip):  # overlapping comments would do this best
        return clip[:, 40:60].mean() - 20

    for seed in range(3):
        spec = f"bsc:search={search},queries=500,comments=6,{FIXED}"
        record, clip, seen = attack(spec, lead, seed=seed)
        assert record.status == "fooled"
        assert not COMMENTS.overlap([Placement(*numbers) for numbers in record.layout])
        assert lead(seen[record.queries - 1]) > 0 < lead(clip)
        assert len(seen) == record.queries_spent == (500 if search == "rl" else record.queries)


@pytest.mark.parametrize("search", ["local", "bh", "random"])
def test_only_the_agent_ever_queries_an_overlap(search, monkeypatch):
    drawn, draw = [], Canvas.draw
    monkeypatch.setattr(
        Canvas, "draw", lambda self, rows: drawn.append((self.comments, rows)) or draw(self, rows)
    )
    noise = np.random.default_rng(0)
    attack(f"bsc:search={search},queries=200,comments=10", lambda clip: -1 - noise.random())
    assert len(drawn) >= 200
    assert not any(comments.overlap(layout) for comments, layout in drawn)
    assert all(comments.allows(placement) for comments, layout in drawn for placement in layout)


def test_local_search_climbs_to_what_random_draws_do_not_reach():
    assert attack("bsc:search=random,queries=400", lower_left)[0].status == "held"
    assert attack(f"bsc:queries=400,{FIXED}", lower_left)[0].queries < 150


def test_basin_hopping_climbs():
    best = {
        name: attack(f"bsc:search={name},queries=300", lambda clip: clip.mean() - 99)[1].mean()
        for name in ("bh", "random")
    }
    assert best["bh"] > best["random"]


def test_the_agent_learns_from_batch_to_batch():
    _, _, seen = attack("bsc:search=rl,queries=3000", lambda clip: lower_left(clip) / 10 - 9)
    by_batch = np.reshape([lower_left(clip) + 33 for clip in seen], (6, 500)).mean(1)
    assert by_batch[-1] > 1.5 * by_batch[0]


def test_overlap_costs_the_agent_lambda_times_its_iou_and_is_no_success():
    queries = QueryCounter(FunctionEngine(lambda clip: 1), 2)
    search = LayoutSearch(
        Sample(BLACK, Criterion(DecisionRule.of(CARD), 0), None, queries=queries),
        COMMENTS,
        2,
        margin=0,
    )
    stacked, apart = ((Placement(-9, 0, 255), Placement(-9, y, 255)) for y in (5, 10))
    rewards, successes = query_layouts(search, [stacked, apart], overlap_weight=0.3)
    assert (successes, search.first_success) == ([apart], 2)
    assert rewards.tolist() == pytest.approx(-np.log1p(np.exp(-1)) - np.array([0.3 / 3, 0]))


def test_the_agents_reward_is_the_log_of_one_less_the_true_probability():
    logits, rule = np.array([1, 2, 0.5], np.float32), DecisionRule(("a", "b", "c"))
    chances = np.exp(logits) / np.exp(logits).sum()
    assert Criterion(rule, 1).log_chance(logits) == pytest.approx(np.log(1 - chances[1]))
    assert Criterion(rule, 1, target=2).log_chance(logits) == pytest.approx(np.log(chances[2]))


def test_the_agent_takes_the_least_salient_success_of_its_batch():
    scene = grey(100, SHAPE)
    scene[:, 30:80, 25:75] = 30
    salient = salient_pixels(scene)
    assert salient[:, 32:36, 30:70].all() and not salient[:, :8].any()

    def lead(clip):
        return (clip != scene).mean() - 0.02

    record, clip, seen = attack(
        "bsc:search=rl,queries=500,comments=1,text=" + "#" * 30, lead, scene
    )
    hidden = [((other != scene).any(-1) & salient).mean() for other in seen if lead(other) > 0]
    assert (
        record.salient_area
        == ((clip != scene).any(-1) & salient).mean()
        == min(hidden)
        < np.median(hidden)
    )


def test_a_margin_spends_more_after_the_same_first_success():
    def lead(clip):
        return clip[:, 60:].mean() - 15

    plain, barely, _ = attack("bsc:queries=300", lead)
    pushed, further, _ = attack("bsc:queries=300,margin=12", lead)
    assert plain.queries == pushed.queries < pushed.queries_spent
    assert 0 < lead(barely) < 12 <= lead(further)


@pytest.mark.parametrize("sees", ["logits", "label"])
def test_shrinking_keeps_the_success_on_fewer_pixels(sees):
    def lead(clip):
        return clip.mean() - 1

    plain, _, _ = attack(f"bsc:sees={sees}", lead)
    shrink_layout, _, seen = attack(f"bsc:sees={sees},shrink=60", lead)
    assert (shrink_layout.status, shrink_layout.queries) == ("fooled", plain.queries)
    assert len(seen) == shrink_layout.queries_spent <= plain.queries + 60
    assert shrink_layout.occluded_area < plain.occluded_area / 8


def test_shrinking_lowers_alpha_where_it_is_not_needed():
    record, _, _ = attack("bsc:shrink=60", lambda clip: np.count_nonzero(clip) - 500)
    assert max(alpha for _, _, alpha, *_ in record.layout) < 200


def test_with_only_the_label_the_logits_change_nothing():
    def seen_with(slope):
        return attack("bsc:sees=label,queries=40", lambda clip: slope * clip[:, :50].mean() - 999)[
            2
        ]

    assert np.array_equal(seen_with(1), seen_with(-1))


def test_each_clip_gets_a_line_of_the_text_file(tmp_path):
    (tmp_path / "lines.txt").write_bytes("\ufeffcafé one\r\n\r\n  line, two \r\n".encode())
    spec = f"bsc:search=random,queries=1,text_file={tmp_path / 'lines.txt'}"
    assert {attack(spec, lambda clip: -1, seed=seed)[0].text for seed in range(9)} == {
        "café one",
        "line, two",
    }


def motion(clip):
    return np.abs(np.diff(clip.astype(int), axis=0)).mean()


@pytest.mark.parametrize(
    "lead",
    [lambda clip: clip.mean() - 24, lambda clip: clip.mean() - 9 - 99 * motion(clip)],
    ids=["needs more ink", "needs still text"],
)
def test_what_holds_against_one_sentence_falls_to_other_words_or_speeds(lead):
    assert attack(f"bsc:queries=200,{FIXED}", lead)[0].status == "held"
    record, _, _ = attack("bsc:queries=200", lead)
    assert record.status == "fooled"
    assert set(record.text.split("\n")) <= set(ORDINARY_TEXTS)
    assert {row[3] for row in record.layout} == set(range(record.text.count("\n") + 1))


def test_text_and_speed_each_fix_only_their_own(tmp_path):
    def lead(clip):
        return clip.mean() - 2 - 99 * motion(clip)

    record, _, _ = attack("bsc:text=hello there", lead)
    assert (record.status, record.text) == ("fooled", "hello there")
    assert attack("bsc:speed=2,queries=100", lead)[0].status == "held"
    (tmp_path / "lines.txt").write_text("..\n" + "M" * 20 + "\n,,\n")
    record, _, _ = attack(f"bsc:text_file={tmp_path / 'lines.txt'}", lambda clip: clip.mean() - 20)
    assert (record.status, record.text) == ("fooled", "M" * 20)


def test_with_only_the_label_a_crowd_guides_the_search_but_is_no_success():
    def lead(clip):
        return clip[:, 50:].mean() - 36

    record, _, seen = attack(f"bsc:sees=label,queries=600,comments=5,{FIXED}", lead, seed=1)
    assert (record.status, len(record.layout), record.queries) == ("fooled", 5, len(seen))
    above = [clip[:, :40].mean() for clip in seen if lead(clip) > 0]
    assert above[0] > 4 * above[-1]  # the crowd, where it doesn't help, has faded
    record, _, seen = attack(f"bsc:sees=label,queries=80,comments=2,{FIXED}", lead)
    assert record.status == "held" and any(lead(clip) > 0 for clip in seen)


def test_square_attack_climbs_within_its_budget_and_frames():
    def lead(clip):
        return clip[1, :, :50].mean() - clip[1, :, 50:].mean() - 12

    record, clip, seen = attack("square:eps=8,frame=1,queries=1000", lead, grey(100, SHAPE))
    assert (record.status, record.queries) == ("fooled", len(seen))
    assert set(np.unique(clip[1])) == {92, 108}
    assert (clip[0] == 100).all()
