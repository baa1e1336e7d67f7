"""Against torchattacks, Foolbox and ART. `benchmarks.strength` does this on real models."""

import numpy as np
import pytest
import torch

from benchmarks.peers import PEERS, Job, attacked_by
from cabinbench.attacks.budget import length_of_change
from tests.support import grey, network_of, proposal_of, random_clips

CLIP = random_clips(1)[0]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def margin(network, clip, label):
    logits = network(torch.tensor(clip[None]).float())[0]
    return float(logits[label] - logits[1 - label])


@pytest.mark.parametrize("factory", ["conv", "recurrent", "framewise"])
def test_fgsm_is_torchattacks_to_the_pixel(tmp_path, factory):
    network = network_of(tmp_path, factory)
    theirs = attacked_by("torchattacks", Job("fgsm", eps=8), network, CLIP, 1, range(4))
    assert np.array_equal(proposal_of("fgsm:eps=8", network, CLIP, 1).clip, theirs.round())


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(("norm", "eps"), [("linf", 4), ("l2", 200)])
def test_pgd_goes_at_least_as_far(tmp_path, peer, norm, eps):
    network = network_of(tmp_path, "conv")
    label = int(margin(network, CLIP, 1) > 0)
    theirs = attacked_by(peer, Job("pgd", norm, eps), network, CLIP, label, range(4)).round()
    ours = proposal_of(f"pgd:norm={norm},eps={eps}", network, CLIP, label).clip
    assert (
        margin(network, ours, label)
        < margin(network, theirs, label) + 0.01
        < margin(network, CLIP, label)
    )


def test_carlini_wagner_is_as_short_as_whole_grey_levels_allow(tmp_path):
    """The peers' changes are lost in rounding, so this has a model whose answer is known: the
    mean has to fall by 2 levels, and moving every value by 2 is the shortest way.
    """
    ours = proposal_of("cw", network_of(tmp_path, "brightness"), grey(130), 1)
    shortest = length_of_change(grey(130), grey(128))
    assert ours.fools_source
    assert shortest <= length_of_change(grey(130), ours.clip) <= 1.05 * shortest
