#!/usr/bin/env python3
"""The race's networks as Keras exports them from JAX, with an open batch size: from_jax.py DIR [NAME...]

Each is named jax_NAME, and has the layers and input of NAME. JAX itself loads peers/model.jax, whose sizes are fixed.
"""

import os
import pathlib

os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")

import jax
import keras
import numpy as np
import tensorflow as tf
import workloads


def save_keras(model: keras.Model, x: np.ndarray) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")
    archive.add_endpoint("serve", lambda x: {"y": model(x, training=False)}, input_signature=[spec])
    archive.write_out("model", verbose=False)
    np.save("x", x)
    pathlib.Path("peers").mkdir(exist_ok=True)
    pathlib.Path("peers/model.jax").write_bytes(jax.export.export(jax.jit(lambda x: model(x, training=False)))(x).serialize())


if __name__ == "__main__":
    workloads.save_keras = save_keras
    networks = [workloads.resnet50, workloads.mobilenet_v2, workloads.transformer, workloads.lstm]
    for network in networks:
        network.__name__ = f"jax_{network.__name__}"
    workloads.write(networks)
