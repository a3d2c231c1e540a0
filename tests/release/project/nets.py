from net import ResNet


def resnet(width=8):
    return ResNet(width=width)
