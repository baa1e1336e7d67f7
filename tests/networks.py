"""Factories for tests. Each builds the same weights every time."""

import torch
from torch import nn


def _seeded(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


class Lambda(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner or nn.Identity()

    def forward(self, x):
        return self.function(self.inner(x))


def _lead(x):
    """The log-odds of `fight`: a tenth of the mean grey level's distance from 128."""
    return (x.flatten(1).mean(1, keepdim=True) * 255 - 128) / 10


def brightness():
    return Lambda(lambda x: torch.cat([-_lead(x) / 2, _lead(x) / 2], 1))


def conv(classes=2):
    """Takes NCTHW, and notices colour, position and the order of frames."""

    def build():
        layers = [nn.Conv3d(3, 4, 3, stride=2), nn.BatchNorm3d(4), nn.ReLU(), nn.Dropout(0.5)]
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * 15 * 19, classes))
        model[-1].weight.data *= 8
        return model

    return _seeded(build)


def padded_conv():
    def build():
        layers = [nn.Conv3d(3, 4, 3, (1, 2, 2), 1), nn.ReLU(), nn.Conv3d(4, 4, 3, 1, 1, groups=4)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * 4 * 16 * 20, 2))

    return _seeded(build)


def three_classes():
    return conv(3)


def linear():
    return _seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(4 * 32 * 40 * 3, 2)))


def unseeded():
    return nn.Sequential(nn.Flatten(), nn.Linear(4 * 32 * 40 * 3, 2))


def softmax_layer():
    return nn.Sequential(conv(), nn.Softmax(1))


def saturated_softmax():
    return Lambda(lambda z: (z * 500).softmax(1).view(-1, 2, 1, 1), conv())


def averaged_softmax():
    return Lambda(lambda z: torch.stack([z, z], 1).softmax(2).mean(1), conv())


def one_logit():
    return Lambda(lambda z: z[:, 1] - z[:, 0], conv())


def one_sigmoid():
    return Lambda(torch.sigmoid, one_logit())


def saturated_sigmoid():
    return Lambda(lambda z: (z * 500).sigmoid(), one_logit())


def one_probability():
    return Lambda(lambda z: z.softmax(1)[:, 1], conv())


def sigmoid_each():
    return Lambda(torch.sigmoid, conv())


def in_a_dict():
    return Lambda(lambda z: {"hidden": z * 0, "logits": z}, conv())


def shifted():
    return Lambda(lambda z: z - 50, conv())


def chatty():
    print("building the model")
    return brightness()


def branches_on_data():
    return Lambda(lambda x: brightness()(x if x[0].mean() > 0.45 else 1 - x))


def holds_a_plain_tensor():
    """It is no buffer, and so stays on the CPU."""
    ones = torch.ones(40)
    return Lambda(lambda x: brightness()(x * ones))


def moves_a_plain_tensor():
    return Lambda(lambda x: brightness()(x * torch.ones(40).to(x.device)))


def moves_it_without_waiting():
    return Lambda(lambda x: brightness()(x * torch.ones(40).to(x.device, non_blocking=True)))


def mixes_the_batch():
    return Lambda(lambda z: z + z.mean(0, keepdim=True), conv())


def cannot_be_exported():
    return Lambda(lambda x: torch.fft.rfft(x.flatten(1)).abs()[:, :2])


def flat_gradient():
    return Lambda(lambda x: brightness()((x * 255).round() / 255))


def no_gradient():
    return Lambda(lambda x: brightness()(x.detach()))


def nan_gradient():
    return Lambda(lambda x: brightness()(x + (x * 0).sqrt()))


def nan_when_dark():
    """But only on a flat clip, which no probe is."""

    def spread(x):
        return 99 * (x - x[:, :1, :1, :1, :1]).abs().flatten(1).amax(1, keepdim=True)

    return Lambda(lambda x: brightness()(x) + 0 * (_lead(x) + 6 + spread(x)).log())


def wide_sum():
    """On a white clip it averages 5,120 values of 30."""
    scale = nn.Conv3d(3, 2, 1, bias=False)
    scale.weight.data[0], scale.weight.data[1] = 10, -10
    return nn.Sequential(scale, nn.AdaptiveAvgPool3d(1), nn.Flatten())


def determinant():
    return Lambda(lambda x: brightness()(x) + torch.det(x[:, 0, :2, :2, :2]))


def mostly_detached():
    return Lambda(lambda x: brightness()(x.detach()) + 1e-4 * brightness()(x))


def branches_at_night():
    return Lambda(lambda x: brightness()(x if x[0].mean() > 0.1 else 1 - x))


def masks_a_class():
    return Lambda(
        lambda z: torch.cat([z + 0.05 * z.mean(0, keepdim=True), z[:, :1] - 1e4], 1), conv()
    )


def nearest_class_is_harmless():
    """Darker is `asleep`, which is near; brighter is `fight`, which is within reach too."""
    return Lambda(lambda x: torch.cat([0 * _lead(x), _lead(x) - 0.6, -9 * _lead(x) - 0.1], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Conv3d(3, 8, (1, 32, 40)), nn.LSTM(8, 8, batch_first=True)
        self.classify = nn.Linear(8, 2)

    def forward(self, x):
        return 9 * self.classify(self.lstm(self.embed(x).flatten(2).transpose(1, 2))[0][:, -1])


def recurrent():
    return _seeded(Recurrent)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv3d(3, 8, (2, 16, 20), (2, 16, 20))
        self.encode = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.classify = nn.Linear(8, 2)

    def forward(self, x):
        return 9 * self.classify(self.encode(self.embed(x).flatten(2).transpose(1, 2)).mean(1))


def attention():
    return _seeded(Attention)


class Framewise(nn.Module):
    """Folds time into the batch, as most 2-D backbones are used."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU(), nn.GELU("tanh"))
        self.pool, self.classify = nn.AvgPool2d(2), nn.Linear(8, 2)

    def forward(self, x):
        maps = self.pool(self.features(x.transpose(1, 2).flatten(0, 1)))
        first, second = maps.mean((2, 3)).reshape(x.shape[0], 4, 4).chunk(2, dim=1)
        return 9 * self.classify((first - 2 * second).flatten(1))


def framewise():
    return _seeded(Framewise)


def shattered_gradient():
    """A ripple far under one grey level high, whose slope drowns the real one."""
    phases = _seeded(lambda: 7 * torch.rand(3, 4, 32, 40))
    return Lambda(lambda x: brightness()(x + 1e-3 * torch.sin(3e4 * x + phases)))


def reversed_gradient():
    return Lambda(lambda x: brightness()(2 * x.detach() - x))


def sees_one_spot():
    """Only 7 x 7 pixels of frame 2 matter, at row 10 and column 20."""
    return Lambda(lambda x: brightness()(x[:, :, 2, 10:17, 20:27]))


def spot_through_convolutions():
    """The same, through a feature map."""
    features = nn.Conv3d(3, 1, 1, bias=False)
    features.weight.data.fill_(1 / 3)
    where = torch.zeros(4, 32, 40)
    where[2, 10:17, 20:27] = 1
    return Lambda(
        lambda m: brightness()(m * (where.numel() / 49)),
        nn.Sequential(features, Lambda(lambda m: m * where)),
    )


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


def _ignoring_result(x):
    x.relu_()
    return x


def _gated(activation):
    def build():
        return nn.Sequential(
            nn.Conv3d(3, 4, 3, stride=2), activation, nn.Flatten(), nn.Linear(4 * 15 * 19, 2)
        )

    return _seeded(build)


def relu_layer():
    return _gated(nn.ReLU())


def relu_in_place():
    return _gated(nn.ReLU(inplace=True))


def relu_function():
    return _gated(Lambda(torch.relu))


def relu_method():
    return _gated(Lambda(_ignoring_result))


def swish_layer():
    return _gated(Swish())


def silu_in_place():
    return _gated(nn.SiLU(inplace=True))


def any_shape():
    return _seeded(
        lambda: nn.Sequential(
            nn.Conv3d(3, 4, 1), nn.Tanh(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(4, 2)
        )
    )
