"""One causal network, with its state handed over in each of the ways that users do it."""

import torch
from torch import nn


class Causal(nn.Module):
    """A causal 3-D convolution and a GRU. `whole` is its offline form, which keeps no state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv3d(3, 8, 3, stride=(1, 2, 2))
        self.gru, self.fc = nn.GRU(8, 6, batch_first=True), nn.Linear(6, 2)
        self.conv.weight.data *= 4
        self.fc.weight.data *= 8
        self.fc.bias.data[1] += 2.3  # which puts the probes on both sides of the line

    def whole(self, clips):
        """(N, T, classes)."""
        return self.advance(clips, None, None)[0]

    def advance(self, x, past, memory):
        if past is None:
            past = x.new_zeros(*x.shape[:2], 2, *x.shape[3:])
        seen = torch.cat([past, x], 2)
        steps, memory = self.gru(self.conv(seen).relu().mean((3, 4)).transpose(1, 2), memory)
        return self.fc(steps), seen[:, :, -2:], memory

    def forward(self, x, state=None):
        scores, *state = self.advance(x, *(state or (None, None)))
        return scores[:, -1], tuple(state)


class ScoresForEachFrame(Causal):
    def forward(self, x, past, memory):
        return self.advance(x, past, memory)


class Named(Causal):
    """It returns its states in another order than it takes them."""

    def forward(self, x, past=None, memory=None):
        scores, past, memory = self.advance(x, past, memory)
        return {"h": memory, "logits": scores[:, -1].softmax(1), "cache": past}


class WithFirstState(Causal):
    def initial_state(self, batch):
        return {"past": torch.zeros(batch, 3, 2, 32, 40), "memory": torch.zeros(1, batch, 6)}

    def forward(self, x, state):
        scores, past, memory = self.advance(x, state["past"], state["memory"])
        return scores[:, -1], {"past": past, "memory": memory}


class Keeping(Causal):
    """As MoViNet does: a detached attribute that starts as None. And a buffer, in place."""

    def __init__(self):
        super().__init__()
        self.past = None
        self.register_buffer("memory", torch.zeros(1, 1, 6))

    def forward(self, x):
        scores, past, memory = self.advance(x, self.past, self.memory.clone())
        self.past, self.last_scores = past.detach(), scores
        self.memory.copy_(memory)
        return scores[:, -1]


class Counting(Keeping):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class Growing(Causal):
    def forward(self, x, seen=None):
        seen = x if seen is None else torch.cat([seen, x], 2)
        return self.whole(seen)[:, -1], seen


class LearntStart(Causal):
    def forward(self, x, state=None):
        return super().forward(x, state or (None, torch.ones(1, 1, 6)))


class Stateless(Causal):
    def forward(self, x):
        return self.whole(x)[:, -1]


class Hiding(Stateless):
    def __init__(self):
        super().__init__()
        self.notes = type("Notes", (), {"total": 0})()

    def forward(self, x):
        self.latest = scores = super().forward(x)
        self.notes.total = self.notes.total + scores
        return self.notes.total
