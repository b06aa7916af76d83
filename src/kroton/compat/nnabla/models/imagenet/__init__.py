"""Sony's ImageNet models, each of which says that it is not provided when it is made."""

from ..utils import NotProvided

_MODELS = """AlexNet DenseNet GoogLeNet InceptionV3 MobileNet MobileNetV2 NIN ResNeXt ResNeXt50
ResNeXt101 ResNet ResNet18 ResNet34 ResNet50 ResNet101 ResNet152 SENet ShuffleNet ShuffleNet05
ShuffleNet10 ShuffleNet20 SqueezeNet SqueezeNetV10 SqueezeNetV11 VGG VGG11 VGG13 VGG16 Xception"""

globals().update({name: type(name, (NotProvided,), {}) for name in _MODELS.split()})
