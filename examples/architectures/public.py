"""Public video architectures, as their libraries build them: small, and with random weights.

Each function only builds the model. The YAML file of the same name says how to feed it.
"""

import torch
from torch import nn

CLASSES = 2


def slowfast():
    from pytorchvideo.models.slowfast import create_slowfast

    torch.manual_seed(0)
    return create_slowfast(
        model_depth=18,
        model_num_class=CLASSES,
        stem_dim_outs=(32, 4),
        head_pool_kernel_sizes=((2, 1, 1), (8, 1, 1)),
    )


def mvit():
    from torchvision.models.video.mvit import MSBlockConfig, MViT

    torch.manual_seed(0)
    pool = {"kernel_q": [3, 3, 3], "kernel_kv": [3, 3, 3], "stride_kv": [1, 2, 2]}
    blocks = [
        MSBlockConfig(1, 8, 8, stride_q=[1, 1, 1], **pool),
        MSBlockConfig(2, 8, 16, stride_q=[1, 2, 2], **pool),
    ]
    version_2 = {"residual_pool": True, "rel_pos_embed": True, "proj_after_attn": True}
    return MViT(
        (32, 32), 4, blocks, residual_with_cls_embed=False, num_classes=CLASSES, **version_2
    )


def swin3d():
    from torchvision.models.video import SwinTransformer3d

    torch.manual_seed(0)
    return SwinTransformer3d(
        [2, 4, 4], 8, depths=[2, 2], num_heads=[1, 2], window_size=[2, 3, 3], num_classes=CLASSES
    )


def r2plus1d():
    from torchvision.models.video.resnet import BasicBlock, Conv2Plus1D, R2Plus1dStem, VideoResNet

    torch.manual_seed(0)
    return VideoResNet(BasicBlock, [Conv2Plus1D] * 4, [1, 1, 1, 1], R2Plus1dStem, CLASSES)


_SMALL_TRANSFORMER = {
    "image_size": 32,
    "patch_size": 8,
    "num_frames": 4,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_labels": CLASSES,
}


def videomae():
    from transformers import VideoMAEConfig, VideoMAEForVideoClassification

    torch.manual_seed(0)
    return VideoMAEForVideoClassification(VideoMAEConfig(**_SMALL_TRANSFORMER))


def timesformer():
    from transformers import TimesformerConfig, TimesformerForVideoClassification

    torch.manual_seed(0)
    return TimesformerForVideoClassification(TimesformerConfig(**_SMALL_TRANSFORMER))


def timm_grey():
    import timm

    torch.manual_seed(0)
    return timm.create_model("test_resnet", in_chans=1, num_classes=CLASSES)


class TemporalShift(nn.Module):
    """Moves an eighth of the channels a frame back, and an eighth a frame on (Lin et al., 2019)."""

    def __init__(self, frames):
        super().__init__()
        self.frames = frames

    def forward(self, maps):
        count, channels, height, width = maps.size()
        clips = maps.view(count // self.frames, self.frames, channels, height, width)
        part, shifted = channels // 8, torch.zeros_like(clips)
        shifted[:, :-1, :part] = clips[:, 1:, :part]
        shifted[:, 1:, part : 2 * part] = clips[:, :-1, part : 2 * part]
        shifted[:, :, 2 * part :] = clips[:, :, 2 * part :]
        return shifted.view(count, channels, height, width)


def tsm():
    """No library has one. It is a ResNet with a shift before each block's first convolution."""
    from torchvision.models.resnet import BasicBlock, ResNet

    torch.manual_seed(0)
    network = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=CLASSES)
    for block in [layer for layer in network.modules() if isinstance(layer, BasicBlock)]:
        block.conv1 = nn.Sequential(TemporalShift(frames=4), block.conv1)
    return network
