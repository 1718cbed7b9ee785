"""Views of a picture that change its look and leave its boxes where they are."""

import torch
from torch import Tensor
from torchvision.transforms import v2

_VIEWS = {
    "grey": v2.Grayscale(num_output_channels=3),
    "jitter": v2.ColorJitter(0.4, 0.4, 0.4, 0.4),
    "strong": v2.Compose(
        [
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.RandomApply([v2.GaussianBlur(5, sigma=(0.1, 1.5))], p=0.5),
            v2.RandomErasing(p=0.5, scale=(0.02, 0.1), value=128),
        ]
    ),
}


def make_view(image: Tensor, name: str, channel_order: str | None = "RGB") -> Tensor:
    """The `plain`, `grey`, `jitter` or `strong` view of a (3, H, W) image of values 0 to 255."""
    if name == "plain":
        return image
    if channel_order == "BGR":
        return make_view(image.flip(0), name).flip(0)
    return _VIEWS[name](image.to(torch.uint8))
