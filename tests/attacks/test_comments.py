from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from cabinbench.attacks.bsc.comments import Comments, Placement, rasterise, square_like
from cabinbench.attacks.bsc.fonts import FACES, font_file
from cabinbench.attacks.bsc.moves import without_overlap
from cabinbench.attacks.specs import prepare_attack
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from tests.support import CARD, grey, random_clips

SHAPE = ClipShape(frames=6, height=112, width=100)
TEXT = "two people"
COMMENTS = rasterise(TEXT, 9, SHAPE)
TEXTS = (TEXT, "666", "w" * 20)
CHOICES = rasterise(TEXTS, 9, SHAPE, any_pace=True)


def random_placement(rng):
    x, y = rng.integers(-COMMENTS.width, 101), rng.integers(0, 100)
    return Placement(int(x), int(y), int(rng.integers(127, 256)))


def test_the_papers_blend_formula():
    block = Comments((np.ones((2, 3, 1), np.float32),), SHAPE, speed=1)
    clip = random_clips(1, shape=SHAPE)[0]
    for alpha in range(127, 256):
        expected = clip.copy()
        for t in range(6):
            under = clip[t, 7:9, 20 - t : 23 - t].astype(int)
            expected[t, 7:9, 20 - t : 23 - t] = np.rint((255 * alpha + under * (255 - alpha)) / 255)
        assert np.array_equal(block.draw(clip, [Placement(20, 7, alpha)]), expected)


@pytest.mark.parametrize(
    ("face", "colour"), [("serif", (255, 255, 255)), ("sans-condensed", (9, 200, 77))]
)
def test_drawing_matches_pillow_and_changes_nothing_else(face, colour):
    rng, clip = np.random.default_rng(0), random_clips(1, shape=SHAPE)[0]
    font = ImageFont.truetype(font_file(face), 9, layout_engine=ImageFont.Layout.BASIC)
    left, top, _, _ = font.getbbox(TEXT)
    for _ in range(20):
        x, y, alpha, *_ = placement = random_placement(rng)
        for t, drawn in enumerate(rasterise(TEXT, 9, SHAPE, face, colour).draw(clip, [placement])):
            mask, frame = Image.new("L", (100, 112)), Image.fromarray(clip[t])
            ImageDraw.Draw(mask).text((x - t - left, y - top), TEXT, fill=alpha, font=font)
            frame.paste(colour, mask=mask)
            assert np.abs(drawn.astype(int) - np.asarray(frame)).max() <= 1
            assert np.array_equal(drawn[np.asarray(mask) == 0], clip[t][np.asarray(mask) == 0])


def solid(comments):
    return replace(comments, coverages=tuple(map(np.ones_like, comments.coverages)))


def any_placement(rng):
    placement = Placement(*rng.integers(*CHOICES.bounds, endpoint=True).tolist())
    return placement._replace(y=placement.y % 16)


def test_overlap_is_between_boxes_inside_the_frame():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        pair = [any_placement(rng) for _ in range(2)]
        first, second = (solid(CHOICES).draw(grey(0, SHAPE), [each]) > 0 for each in pair)
        (apart,) = without_overlap(CHOICES, np.array([pair]))
        outcomes.add((CHOICES.overlap(pair), bool(apart)))
        assert CHOICES.overlap(pair) == (first & second).any()
    assert outcomes == {(True, False), (False, True), (False, False)}
    assert not COMMENTS.overlap([Placement(-COMMENTS.width, 0, 255)] * 2)


def test_a_comment_has_its_own_text_and_speed():
    clip = random_clips(1, shape=SHAPE)[0]
    for text, pace in ((0, 0), (1, 3), (2, 8)):
        alone = rasterise(TEXTS[text], 9, SHAPE, speed=pace).draw(clip, [Placement(40, 5, 200)])
        assert np.array_equal(CHOICES.draw(clip, [Placement(40, 5, 200, text, pace)]), alone)


def prepared(spec, shape=SHAPE):
    return prepare_attack(spec, CARD.model_copy(update={"clip": shape}), for_reuse=False)


def test_ink_and_overlap_are_counted_in_pixels():
    rng = np.random.default_rng(1)
    glyphs = replace(CHOICES, coverages=tuple(map(np.ceil, CHOICES.coverages)))
    for _ in range(50):
        pair = [any_placement(rng) for _ in range(2)]
        first, second = (solid(CHOICES).draw(grey(0, SHAPE), [each]) > 0 for each in pair)
        expected = (first & second).sum() / max(1, (first | second).sum())
        assert CHOICES.intersection_over_union(pair) == pytest.approx(expected)
        assert (
            CHOICES.count_glyph_pixels(pair[:1])
            == np.count_nonzero(glyphs.draw(grey(0, SHAPE), pair[:1])) / 3
        )


def test_size_and_speed_scale_with_the_height_unless_they_are_given():
    tall = ClipShape(frames=3, height=224, width=224)
    assert [prepared(spec, tall).size for spec in ("bsc", "bsc:size=5%", "bsc:size=5")] == [
        18,
        11,
        5,
    ]
    assert prepared("bsc", tall).overlay(None, tall).shifts[1].tolist() == [0, 2, 4]
    assert prepared("bsc:speed=5", tall).overlay(None, tall).shifts[1].tolist() == [0, 5, 10]


def test_each_face_of_the_papers_table_is_its_own():
    names = {ImageFont.truetype(font_file(face)).getname() for face in FACES}
    assert len(names) == 5
    assert prepared("bsc:face=DejaVu Sans Condensed").face == "sans-condensed"


def test_a_font_file_brings_its_own_glyphs(tmp_path):
    with pytest.raises(InputError, match="no glyph for 'ש'"):
        prepared("bsc:text=שלום")
    assert prepared(f"bsc:text=שלום,face={font_file('sans')}").face_hash
    (tmp_path / "font.ttf").write_text("no font")
    with pytest.raises(InputError, match="can't be read as"):
        prepared(f"bsc:face={tmp_path / 'font.ttf'}")


def test_the_square_has_the_boxes_area_and_stays_in_the_frame():
    square = square_like(COMMENTS, 4)
    assert square.width == square.height == round((4 * COMMENTS.width * COMMENTS.height) ** 0.5)
    for corner in square.bounds:
        assert np.count_nonzero(square.draw(grey(0, SHAPE), [corner])) == 6 * 3 * square.width**2


@pytest.mark.parametrize(
    ("spec", "cause"), [("bsc:comments=20", "rows, and the clip has 112"), ("bsc:text=你", "glyph")]
)
def test_comments_that_cannot_be_drawn_are_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        prepared(spec)
