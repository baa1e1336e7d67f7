"""A comment for each clip, written by an image-captioning model."""

import sys
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any

from PIL import Image as Pillow

from cabinbench.core.errors import AttackError, InputError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.protocols import Image

_MAX_TOKENS = 20


@lru_cache(maxsize=1)
def load_captioner(name: str) -> tuple[Any, Any]:
    """Load the processor and the model, from a folder or a name on the Hugging Face hub.

    Code that comes with the model is never run.
    """
    for module in ("torch", "transformers"):
        require(module, "captioning")
    from transformers import AutoModelForImageTextToText, AutoProcessor

    try:
        with redirect_stdout(sys.stderr):
            processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            model = AutoModelForImageTextToText.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub's client raises many types of its own
        raise InputError(f"captioner: {name} can't be loaded: {cause_of(error, 150)}") from None
    return processor, model


def caption(name: str, frame: Image) -> str:
    """One line that describes the frame, from the captioning model `name`."""
    processor, model = load_captioner(name)
    try:
        inputs = processor(images=Pillow.fromarray(frame), return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
    except Exception as error:
        raise AttackError(f"the captioner failed: {cause_of(error, 150)}") from error
    return " ".join(processor.batch_decode(tokens, skip_special_tokens=True)[0].split())
