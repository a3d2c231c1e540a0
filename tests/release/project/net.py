"""The models that the docs leave to their reader."""

from collections import OrderedDict

from torch import nn


class Net(nn.Sequential):
    def __init__(
        self, input_size, output_size, width=4, norm=False, bias=False, attention=None, act=None
    ):
        super().__init__(
            nn.Linear(input_size, width, bias),
            nn.LayerNorm(width) if norm else nn.Identity(),
            act or nn.ReLU(),
            nn.Linear(width, output_size),
        )
        self.attention = attention


def block(width):
    layers = OrderedDict(conv=nn.Conv2d(width, width, 1), bn=nn.BatchNorm2d(width), act=nn.ReLU())
    return nn.Sequential(layers)


class ResNet(nn.Module):
    def __init__(self, depth=2, width=8):
        super().__init__()
        self.stem = nn.Conv2d(1, width, 1)
        self.layer1 = nn.Sequential(*(block(width) for _ in range(depth - 1)))
        self.layer4 = block(width)
        self.fc = nn.Linear(width, 10)

    def forward(self, images):
        features = self.stem(images)
        features = features + self.layer4(self.layer1(features))
        return self.fc(features.mean((2, 3)))
