"""What catches the eye in a frame, with no model: centre-surround contrast at several scales.

It follows the idea of Montabone and Soto (2010), as OpenCV's fine-grained saliency does.
"""

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.protocols import Clip, Image

_SURROUNDS = (0.1, 0.2, 0.25, 0.4, 0.5, 1.0)  # shares of the frame's shorter side


def contrast(frame: Image) -> NDArray[np.uint8]:
    """How much each pixel differs from its surroundings, as (H, W) with the highest at 255."""
    import cv2

    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32)
    sides = [round(share * min(grey.shape)) | 1 for share in _SURROUNDS]
    total = np.sum([np.abs(grey - cv2.blur(grey, (side, side))) for side in sides], axis=0)
    return np.asarray(255 * total / max(1, total.max()), np.uint8)


def salient_pixels(clip: Clip) -> NDArray[np.bool_]:
    """A mask (T, H, W) of the pixels whose contrast is above Otsu's threshold for their frame."""
    import cv2

    return np.stack(
        [cv2.threshold(contrast(frame), 0, 1, cv2.THRESH_OTSU)[1] > 0 for frame in clip]
    )
