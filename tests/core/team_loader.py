"""A team's own code from a video to a tensor, written with OpenCV and Pillow alone."""

import cv2
import numpy as np
from PIL import Image

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 32


def load(
    path,
    pick=lambda count: [int((n + 0.5) * count / 4) for n in range(4)],
    scale=lambda frame: cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA),
    colour=lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2RGB),
    normalisation=IMAGENET,
    axes=(3, 0, 1, 2),
    then=lambda clip: clip,
):
    capture, frames = cv2.VideoCapture(path), []
    while (read := capture.read())[0]:
        frames.append(read[1])
    clip = np.stack([np.atleast_3d(scale(colour(frames[n]))) for n in pick(len(frames))]) / 255
    return then(((clip - normalisation[0]) / normalisation[1]).transpose(axes).astype(np.float32))


def cropping(short_side):
    def scale(frame):
        size = round(short_side * frame.shape[1] / frame.shape[0]), short_side
        left, top = ((side - SIDE) // 2 for side in size)
        scaled = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        return scaled[top : top + SIDE, left : left + SIDE]

    return scale


def letterbox(frame):
    scaled = cv2.resize(frame, (SIDE, 18), interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(scaled, 7, 7, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)


def like_torchvision(frame):
    scaled = Image.fromarray(frame).resize((int(40 * 16 / 9), 40), Image.Resampling.BICUBIC)
    return np.asarray(scaled)[4:36, 20:52]


def grey(frame):
    return cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


def by_another_decoder(frame):
    """A bias, and some noise."""
    noise = np.random.default_rng(0).normal(-1.5, 2, frame.shape)
    return (frame[..., ::-1] + noise).round().clip(0, 255).astype(np.uint8)


def build():
    import torch

    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * SIDE * SIDE, 2))
    for parameter in module.parameters():
        parameter.data = torch.linspace(-0.01, 0.01, parameter.numel()).reshape(parameter.shape)
    return module
