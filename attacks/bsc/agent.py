"""The paper's search: an LSTM that places the comments, trained on each clip by REINFORCE."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from cabinbench.attacks.bsc.comments import TEXT, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.saliency.static import salient_pixels

WIDTH, BATCH, LEARNING_RATE = 30, 500, 0.03
_GLOBAL_GENERATOR = threading.Lock()


class Agent(nn.Module):
    """The policy of the paper's equations 5 to 10.

    It picks the x, y and alpha of each comment, one a step. `choices` has the number of values
    that each step may pick from.
    """

    def __init__(self, choices: list[int]) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(n, WIDTH) for n in [1, *choices[:-1]])
        self.lstm = nn.LSTMCell(WIDTH, WIDTH)
        self.heads = nn.ModuleList(nn.Linear(WIDTH, n) for n in choices)

    def forward(self, count: int) -> tuple[Tensor, Tensor]:
        """Sample `count` rows of actions, and give each row's log-probability."""
        action, state = torch.zeros(count, dtype=torch.long), None
        actions, log_probability = [], torch.zeros(count)
        for embedding, head in zip(self.embeddings, self.heads, strict=True):
            state = self.lstm(embedding(action), state)
            policy = torch.distributions.Categorical(logits=head(state[0]))
            action = policy.sample()
            actions.append(action)
            log_probability = log_probability + policy.log_prob(action)
        return torch.stack(actions, 1), log_probability


def reinforce(search: LayoutSearch, *, overlap_weight: float) -> None:
    """Train an agent until a batch of its layouts has a success, or the queries run out.

    As in the paper, the batch is finished, and the result is its least salient success.
    """
    low, high = (np.tile(bound[:TEXT], search.count) for bound in search.comments.bounds)
    seeded = torch.Generator().manual_seed(int(search.rng.integers(2**62)))
    with _drawing_from(seeded):
        agent = Agent((high - low + 1).tolist())
    adam = torch.optim.Adam(agent.parameters(), LEARNING_RATE)
    with torch.enable_grad():
        while not search.done:
            with _drawing_from(seeded):
                actions, log_probability = agent(BATCH)
            layouts = [
                layout_from((low + row).reshape(-1, TEXT))
                for row in actions.numpy()[: search.queries.remaining]
            ]
            rewards, successes = query_layouts(search, layouts, overlap_weight)
            if successes:
                search.best = _least_salient(search, successes)
            elif not search.done:
                standardised = (rewards - rewards.mean()) / (rewards.std() + 1e-12)
                adam.zero_grad()
                (-(standardised * log_probability).mean()).backward()
                adam.step()


@contextmanager
def _drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Make PyTorch's global random numbers come from `generator`.

    Make no query inside this block: another clip's agent may draw while a query waits.
    """
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        yield
        generator.set_state(torch.get_rng_state())


def query_layouts(
    search: LayoutSearch, layouts: list[Layout], overlap_weight: float
) -> tuple[Tensor, list[Layout]]:
    """Query each layout. Give their rewards (equations 11 to 13), and those that succeeded."""
    rewards, successes = [], []
    for layout in layouts:
        logits, overlap = search.logits_of(layout), search.comments.intersection_over_union(layout)
        rewards.append(search.criterion.log_chance(logits) - overlap_weight * overlap)
        if not overlap and search.is_success(logits):
            successes.append(layout)
    return torch.tensor(rewards, dtype=torch.float64), successes


def _least_salient(search: LayoutSearch, layouts: list[Layout]) -> Layout:
    salient = salient_pixels(search.clip)

    def salient_pixels_hidden(layout: Layout) -> int:
        changed = (search.comments.draw(search.clip, layout) != search.clip).any(axis=-1)
        return int(np.count_nonzero(changed & salient))

    return min(layouts, key=salient_pixels_hidden)
