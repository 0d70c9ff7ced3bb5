import keras
from keras import layers


def resnet(shape, classes, width: int = 16, blocks: int = 1) -> keras.Model:
    """Inputs are pixels from 0 to 1. Outputs may be logits or a softmax."""

    def add_convolution(x, filters, size=3, stride=1):
        x = layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    images = keras.Input(shape)
    x = layers.ReLU()(layers.MaxPool2D()(add_convolution(images, 2 * width, size=5, stride=2)))
    for _ in range(blocks):
        x = layers.ReLU()(
            x + add_convolution(layers.ReLU()(add_convolution(x, 2 * width)), 2 * width)
        )
    return keras.Model(images, layers.Dense(classes)(layers.Flatten()(x)))
