import pytest

from cabinbench.attacks.specs import parse_attack, prepare_attack
from cabinbench.core.errors import InputError
from tests.support import CARD


def prepared(spec, for_reuse=False):
    return prepare_attack(spec, CARD, for_reuse=for_reuse)


def test_settings_and_defaults():
    assert (prepared("pgd").eps, prepared("pgd").steps) == (8, 20)
    assert prepared("PGD: eps = 4/255, Steps=3") == prepared("pgd:eps=4,steps=3")
    assert prepared("pgd:frame=0,2-3").frame == prepared("pgd:frame=3+2+0").frame == (0, 2, 3)
    assert (
        prepared("cw").eps
        == round(8 * (4 * 32 * 40 * 3) ** 0.5)
        == 2 * prepared("cw:frame=1").eps - 1
    )
    assert parse_attack("bsc:text=hello, world,queries=5").text == "hello, world"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pdg", "unknown attack 'pdg'; did you mean 'pgd'"),
        ("pgd:step=3", "unknown key 'step'; did you mean 'steps'"),
        ("fgsm:eps=0.03", "grey levels.*write eps=8"),
        ("fgsm:eps=-1", "eps has a wrong value"),
        ("fgsm:eps=nan", "eps has a wrong value"),
        ("fgsm:8", "key=value"),
        ("fgsm:eps=", "key=value"),
        ("fgsm:eps=1,eps=2", "given twice"),
        ("bsc:queries=0", "queries has a wrong value"),
        ("fgsm:eps=256", "up to 255"),
        ("pgd:norm=l1", "linf or l2"),
        ("pgd:eps=8..2", "low to high"),
        ("pgd:eps=0..2", "from 1"),
        ("pgd:eps=1..8,frame=each", "not both"),
        ("pgd:frame=4", "frames 0 to 3, not 4"),
        ("pgd:frame=-1", "counted from 0"),
        ("pgd:target=fihgt", "did you mean 'fight'"),
        ("noise:target=fight", "can't be aimed"),
        ("erase:by=magic", "one of: saliency"),
        ("erase:part=region,size=33", "only 32 pixels"),
        ("glare:strength=6", "1 to 5"),
        ("bsc:size=big", "size has a wrong value.*pixels"),
        ("bsc:colour=reddish", "#ffd700"),
        ("bsc:face=sanz", "did you mean 'sans'"),
        ("bsc:text=a,text_file=b", "only one of"),
        ("bsc:text_file=absent.txt", "no such file"),
        ("bsc:sees=label,margin=1", "can't be seen"),
        ("bsc:lambda=0.1", "search=rl"),
    ],
)
def test_a_bad_spec_is_explained(spec, message):
    with pytest.raises(InputError, match=message):
        prepared(spec)


def test_randomness_comes_from_seed_clip_and_settings_alone():
    def draw(spec, seed=0, clip="a"):
        return prepared(spec).random_source(seed, clip).random()

    assert draw("pgd") == draw("pgd:steps=20,eps=8/255")
    assert draw("bsc:queries=10") == draw("bsc:queries=99,margin=2")
    assert len({draw("pgd"), draw("pgd", seed=1), draw("pgd", clip="b"), draw("pgd:eps=4")}) == 4


def test_clips_that_are_kept_are_never_barely_over_the_line():
    assert prepared("pgd:frame=each").stop == "fooled"
    assert prepared("pgd:stop=fooled", for_reuse=True).stop == "never"
    assert (
        prepared("cw", for_reuse=True).confidence == prepared("square", for_reuse=True).margin == 1
    )
