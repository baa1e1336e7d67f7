import numpy as np
import pytest
import torch
from torch import nn

from cabinbench.models.pools import make_pools_repeatable


@pytest.mark.parametrize("seed", range(12))
def test_a_pool_in_two_steps_gives_the_same_values_and_gradient(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (tuple(row) for row in rng.integers(1, 4, (3, 3)).tolist())
    padding = tuple(int(rng.integers(side // 2 + 1)) for side in size)
    plain, ours = (nn.MaxPool3d(size, stride, padding, dilation, ceil_mode=seed < 6) for _ in "ab")
    make_pools_repeatable(ours)
    # Many ties, as after a ReLU: the gradient must go to the same one of them.
    clips = torch.tensor(rng.integers(3, size=(2, 3, 8, 9, 10)) * 1.0, requires_grad=True)
    pull = torch.tensor(rng.random(plain(clips).shape))
    assert type(ours) is not type(plain)
    assert torch.equal(ours(clips), plain(clips))
    assert torch.allclose(*(torch.autograd.grad(p(clips), clips, pull)[0] for p in (ours, plain)))
