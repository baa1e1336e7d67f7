"""A transformers video model as a classifier: X-CLIP, with a sentence for each label."""

from torch import Tensor, nn
from transformers import AutoTokenizer, XCLIPModel

HUB_NAME = "microsoft/xclip-base-patch32"
PROMPTS = ["people going about their day", "people fighting"]


class ZeroShot(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = XCLIPModel.from_pretrained(HUB_NAME, attn_implementation="eager")
        tokens = AutoTokenizer.from_pretrained(HUB_NAME)(PROMPTS, padding=True, return_tensors="pt")
        self.register_buffer("prompts", tokens["input_ids"])

    def forward(self, clips: Tensor) -> Tensor:
        # Text is read left to right up to its end token, so the padding needs no mask.
        return self.model(input_ids=self.prompts, pixel_values=clips).logits_per_video


def build() -> nn.Module:
    return ZeroShot()
