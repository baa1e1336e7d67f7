"""The normalisations that most video models are trained with."""

from typing import NamedTuple

Triple = tuple[float, float, float]

_ONE_LEVEL = 0.00392157


class Normalisation(NamedTuple):
    """The model gets `(pixel / 255 - mean) / std`. Both are for red, green and blue."""

    name: str
    mean: Triple
    std: Triple

    def keys_for(self, channels: str) -> dict[str, Triple]:
        """`input.mean` and `input.std`, in the order of these channels."""
        keys = {"mean": self.mean, "std": self.std}
        if channels == "grey":
            return {key: _same(float(f"{sum(each) / 3:.6g}")) for key, each in keys.items()}
        return {key: each[::-1] if channels == "bgr" else each for key, each in keys.items()}


def _same(value: float) -> Triple:
    return (float(value),) * 3


IMAGENET = Normalisation("ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
KINETICS = Normalisation("Kinetics", _same(0.45), _same(0.225))
FAR_APART = (
    IMAGENET,
    KINETICS,
    Normalisation("0 to 1", _same(0), _same(1)),
    Normalisation("-1 to 1", _same(0.5), _same(0.5)),
    Normalisation("0 to 255", _same(0), _same(_ONE_LEVEL)),
    Normalisation("Caffe", (0.485, 0.458, 0.408), _same(_ONE_LEVEL)),
)
"""Those that a model's verdicts have a chance of telling apart, the commonest first."""
USUAL = (
    *FAR_APART,
    Normalisation(
        "torchvision's Kinetics", (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
    ),
    Normalisation(
        "CLIP", (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    ),
)
