"""ImageNet classifiers that load the weights which Chainer converted from Caffe."""

from kusari.links.model.vision.googlenet import GoogLeNet
from kusari.links.model.vision.resnet import ResNet50Layers, ResNet101Layers, ResNet152Layers
from kusari.links.model.vision.vgg import VGG16Layers, VGG19Layers

__all__ = [
    "GoogLeNet",
    "ResNet50Layers",
    "ResNet101Layers",
    "ResNet152Layers",
    "VGG16Layers",
    "VGG19Layers",
]
