"""Against torchattacks, Foolbox and ART. `benchmarks.strength` does this on real models."""

import numpy as np
import pytest
import torch

from benchmarks.peers import PEERS, Job, attacked_by
from cabinbench.attacks.budget import length_of_change
from tests.support import network_of, proposal_of, random_clips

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


@pytest.mark.parametrize("peer", PEERS)
def test_carlini_wagner_is_no_longer_once_rounded(tmp_path, peer):
    network = network_of(tmp_path, "conv")
    label = int(margin(network, CLIP, 1) > 0)
    theirs = attacked_by(peer, Job("cw"), network, CLIP, label, range(4)).round().astype(np.uint8)
    ours = proposal_of("cw:steps=20", network, CLIP, label).clip
    assert margin(network, ours, label) < 0
    their_length = length_of_change(CLIP, theirs) if margin(network, theirs, label) < 0 else np.inf
    assert length_of_change(CLIP, ours) <= their_length
