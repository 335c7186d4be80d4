#!/usr/bin/env python3
"""Writes networks and batch sizes that the kernels were not tuned on, as workloads.py does: other_networks.py DIR [NAME...]"""

from workloads import keras, layers, normal, save_application, save_keras, write


def efficientnet_b0() -> None:
    save_application(keras.applications.EfficientNetB0)


def unet() -> None:
    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 128)
    for skip in reversed(skips):
        width = skip.shape[-1]
        x = block(layers.Concatenate()([layers.Conv2DTranspose(width, 2, strides=2)(x), skip]), width)
    save_keras(keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(x)), normal(1, 128, 128, 3))


def gru() -> None:
    stack = [layers.Bidirectional(layers.GRU(96, return_sequences=True)), layers.GRU(96), layers.Dense(10)]
    save_keras(keras.Sequential([keras.Input((80, 32)), *stack]), normal(1, 80, 32))


def mobilenet_v2_batch16() -> None:
    save_application(keras.applications.MobileNetV2, batch=16)


def resnet50_batch8() -> None:
    save_application(keras.applications.ResNet50, batch=8)


if __name__ == "__main__":
    write([efficientnet_b0, unet, gru, mobilenet_v2_batch16, resnet50_batch8])
