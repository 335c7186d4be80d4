#!/usr/bin/env python3
"""Trains the demo's classifier, and writes model/, pictures/ and sneaker.png beside this file.

It needs bench/requirements.txt and Debian's dataset-fashion-mnist. Fashion-MNIST was made and labelled by Zalando
Research (Xiao, Rasul and Vollgraf, 2017), under the MIT licence.
"""

import gzip
import os
import pathlib

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers

HERE = pathlib.Path(__file__).parent
DATA = pathlib.Path("/usr/share/datasets/fashion-mnist")
LABELS = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def load(part: str) -> tuple[np.ndarray, np.ndarray]:
    pixels = gzip.decompress((DATA / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATA / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28, 1), np.frombuffer(labels, np.uint8, offset=8)


def train(images: np.ndarray, labels: np.ndarray) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(12, 5, strides=2, padding="same", activation="relu"),
            layers.Conv2D(24, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(len(LABELS)),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images, labels, batch_size=128, epochs=4, verbose=2)
    return model


def export(model: keras.Model) -> None:
    @tf.function(input_signature=[tf.TensorSpec([None, 28, 28, 1], tf.float32, "pixels")])
    def logits(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(pixels, training=False)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string, "picture")])
    def classify(picture: tf.Tensor) -> dict[str, tf.Tensor]:
        colours = tf.io.decode_image(picture, channels=3, expand_animations=False)
        grey = tf.reduce_mean(tf.image.resize(colours, (28, 28), "area"), axis=-1, keepdims=True)
        # The training pictures are light on dark, and most photos of products are the other way round.
        grey = tf.where(tf.reduce_mean(grey[0]) > 127, 255 - grey, grey)
        probabilities = tf.nn.softmax(model(grey[None], training=False))[0]
        return {"label": tf.gather(LABELS, tf.argmax(probabilities)), "probability": tf.reduce_max(probabilities)}

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    tf.saved_model.save(module, str(HERE / "model"), signatures={"serving_default": classify, "logits": logits})


def main() -> None:
    keras.utils.set_random_seed(0)
    model = train(*load("train"))
    images, labels = load("t10k")
    predicted = model.predict(images, batch_size=1000, verbose=0).argmax(axis=1)
    print(f"accuracy on the 10,000 test pictures: {(predicted == labels).mean():.3f}")
    export(model)
    sneaker = images[labels == LABELS.index("Sneaker")][0]
    (HERE / "sneaker.png").write_bytes(tf.io.encode_png(sneaker).numpy())
    (HERE / "pictures").mkdir(exist_ok=True)
    for label in ("Trouser", "Dress", "Sandal", "Sneaker", "Bag", "Ankle boot"):
        picture = images[labels == LABELS.index(label)][0]
        (HERE / "pictures" / f"{label.lower().replace(' ', '_')}.png").write_bytes(tf.io.encode_png(picture).numpy())


if __name__ == "__main__":
    main()
