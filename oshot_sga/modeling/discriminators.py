"""Networks that tell a feature map's domain: (N, C, H, W) maps to (N, 2) logits."""

from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from oshot_sga.modeling.acceleration import accelerate

_WIDTH = 128


class ShallowDiscriminator(nn.Module):
    """One hidden layer on each cell and a mean, which learns on maps of any size.

    Its norm is over all channels together. That keeps the differences between the channels'
    means, which is where most of a domain shows.
    """

    def __init__(self, shape: ShapeSpec) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(shape.channels, _WIDTH, 1)
        self.norm = nn.GroupNorm(1, _WIDTH)
        self.classifier = nn.Linear(_WIDTH, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.norm(self.hidden(x)).relu().mean((2, 3)))


class DeepDiscriminator(nn.Sequential):
    """The authors' network. Finer maps get more layers.

    It ends in an instance norm and a mean, which on a map of few cells is the same for any picture.
    """

    def __init__(self, shape: ShapeSpec) -> None:
        widths = {4: [256] * 5, 8: [256] * 4}.get(shape.stride, [512, 256, 256])
        layers: list[nn.Module] = []
        for before, after in zip([shape.channels, *widths], widths, strict=False):
            conv = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
            layers += [conv, _InstanceNorm(after, after), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 2))
        accelerate(self)


class _InstanceNorm(nn.GroupNorm):
    """As one group a channel, which unlike `InstanceNorm2d` keeps a channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        if x[0, 0].numel() == 1:  # normalising a single cell would leave nothing of it
            return x * self.weight[:, None, None] + self.bias[:, None, None]
        return super().forward(x)


#: The values of SGA.DISCRIMINATOR.
DISCRIMINATORS = {"shallow": ShallowDiscriminator, "deep": DeepDiscriminator}
