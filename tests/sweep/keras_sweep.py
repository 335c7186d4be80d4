#!/usr/bin/env python3
"""Exports every Keras layer and one model of every keras.applications family, as conformance cases with TensorFlow's answers.

    tests/sweep/keras_sweep.py DIR && tests/conformance/check build/runnel DIR

Weights are random. A model that DIR already holds is kept. Needs the tensorflow-cpu and scipy packages.
With KERAS_BACKEND=jax and the jax package, the models are exported from JAX, and the answers are XLA's.
"""

import functools
import re
import sys

from sweep import REALISTIC, Sweep, np, tf  # isort: skip

import keras
from keras import layers

rng = np.random.default_rng(0)
FROM_JAX = keras.backend.backend() == "jax"
BATCH = 192 if REALISTIC else 3
# Base classes, and wrappers of other frameworks' models.
NOT_EXPORTED = {"Layer", "Wrapper", "InputLayer", "FlaxLayer", "JaxLayer", "TorchModuleWrapper"}
# The smallest member of each family, and the least image size that it takes.
APPLICATIONS = {
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "VGG16": 32,
    "ConvNeXtTiny": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "Xception": 71,
    "InceptionV3": 75,
    "DenseNet121": 32,
    "NASNetMobile": 32,
    "InceptionResNetV2": 75,
}


def floats(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, (BATCH, *shape)).astype(np.float32)


def integers(*shape, high=9):
    return rng.integers(0, high, (BATCH, *shape))


def strings(*rows):
    return np.array([[word.encode() for word in row] for row in rows] * (BATCH // len(rows)), dtype=object)


class Case:
    """A layer and its inputs. `call` stands in for a plain call of the layer."""

    def __init__(self, layer, *inputs, label="", call=None, tolerance=0, **arguments):
        self.layer, self.inputs, self.tolerance = layer, inputs, tolerance
        self.name = type(layer).__name__ + (f"-{label}" if label else "")
        self.call = call or (lambda layer, *xs: layer(xs[0] if len(xs) == 1 else list(xs), **arguments))

    def __call__(self, *inputs):
        return self.call(self.layer, *inputs)

    def prepare(self):
        self(*(self.inputs if FROM_JAX else map(tf.constant, self.inputs)))
        randomize(self.layer)


def randomize(layer):
    """Gives weights that keep activations near 1, and leaves no bias at zero or scale at one."""
    for weight in layer.trainable_weights:
        shape = tuple(weight.shape)
        if len(shape) < 2:
            value = float(np.all(weight.numpy() == 1)) + 0.1 * rng.standard_normal(shape)
        else:
            is_depthwise = len(shape) == 4 and shape[-1] == 1
            value = rng.standard_normal(shape, np.float32) * np.sqrt(1.5 / np.prod(shape[: -2 if is_depthwise else -1]))
        weight.assign(np.asarray(value, np.float32))


class Application(Case):
    def __init__(self, name, size):
        # A random network amplifies rounding errors with every layer.
        images = rng.uniform(0, 255, (1, 224, 224, 3) if REALISTIC else (BATCH, size, size, 3)).astype(np.float32)
        super().__init__(None, images, tolerance=1e-3)
        self.name = name

    def prepare(self):
        shape = self.inputs[0].shape[1:]
        self.layer = getattr(keras.applications, self.name)(weights=None, input_shape=shape, classes=10, classifier_activation=None)
        randomize(self.layer)
        # One step of training gives each batch normalisation the statistics of its input.
        for layer in self.layer.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
                layer.beta.assign_add(np.ones(layer.beta.shape, np.float32))  # Centred rectifiers make a deep network chaotic.
            elif isinstance(layer, layers.Dropout):
                layer.rate = 0.0
        others = rng.uniform(0, 255, (3 * len(self.inputs[0]), *shape)).astype(np.float32)
        self.layer(np.concatenate([self.inputs[0], others]), training=True)


def core_layers():
    x = floats(4, 6)
    names = sorted(name for name, f in vars(keras.activations).items() if callable(f) and not re.search("serialize|^get$|threshold", name))
    threshold = layers.Activation(lambda x: keras.activations.threshold(x, 0.5, -1.0))
    yield Case(threshold, x, call=lambda layer, x: [layer(x), *(getattr(keras.activations, name)(x) for name in names)])
    yield Case(layers.Dense(5, activation="gelu"), x)
    yield Case(layers.Dense(5, dtype="mixed_float16"), x, label="float16")
    yield Case(layers.Dense(5, dtype="mixed_bfloat16"), x, label="bfloat16")
    yield Case(layers.Dense(5, dtype="float64"), x.astype(np.float64), label="float64")
    for mode in ("int8", "int4"):
        dense = layers.Dense(8)
        dense.build(x.shape)
        dense.quantize(mode)
        yield Case(dense, x, label=mode)
    yield Case(layers.EinsumDense("abc,cde->abde", (4, 2, 3), bias_axes="de"), x)
    yield Case(layers.Embedding(9, 4), integers(5))
    yield Case(layers.ReversibleEmbedding(9, 4), integers(5), call=lambda layer, x: layer(layer(x), reverse=True))
    yield Case(layers.Masking(), x * (integers(4, 1) > 3).astype(np.float32))
    for layer in (
        layers.ELU(0.5),
        layers.LeakyReLU(),
        layers.PReLU(shared_axes=[1]),
        layers.ReLU(1.5, 0.1, 0.25),
        layers.Softmax(axis=1),
        layers.Softmax(axis=(1, 2)),
        layers.TernaryDense(5),
        layers.Identity(),
        layers.Lambda(lambda x: x**2),
        layers.ActivityRegularization(0.1),
        layers.Flatten(),
        layers.Permute((2, 1)),
        layers.Reshape((-1, 2, 3)),
        layers.TimeDistributed(layers.Dense(3)),
        layers.BatchNormalization(),
        layers.GroupNormalization(3),
        layers.LayerNormalization(),
        layers.LayerNormalization(axis=(1, 2)),
        layers.RMSNormalization(),
        layers.SpectralNormalization(layers.Dense(3)),
        layers.UnitNormalization(),
    ):
        yield Case(layer, x, label="two-axes" if getattr(layer, "axis", None) in ((1, 2), [1, 2]) else "")
    yield Case(layers.BatchNormalization(), x, label="training", training=True)
    yield Case(layers.RepeatVector(2), floats(4))
    for name in ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"):
        yield Case(getattr(layers, name)(), x, floats(4, 6))
    yield Case(layers.Dot(axes=2, normalize=True), x, floats(5, 6))
    for layer in (layers.AlphaDropout(0.3), layers.Dropout(0.3), layers.GaussianDropout(0.3), layers.GaussianNoise(0.3)):
        yield Case(layer, x, training=True)


def spatial_layers():
    for rank, sizes in ((1, (9,)), (2, (7, 8)), (3, (4, 5, 6))):
        x = floats(*sizes, 4)
        arguments = {
            "Conv{}D": {"filters": 6, "kernel_size": 3, "strides": 2, "padding": "same", "activation": "relu"},
            "Conv{}DTranspose": {"filters": 3, "kernel_size": 3, "strides": 2, "padding": "same"},
            "DepthwiseConv{}D": {"kernel_size": 3, "depth_multiplier": 2, "dilation_rate": 2},
            "SeparableConv{}D": {"filters": 5, "kernel_size": 2, "strides": 2, "depth_multiplier": 2},
            "AveragePooling{}D": {"pool_size": 3, "strides": 2, "padding": "same"},
            "MaxPooling{}D": {"pool_size": 2},
            "AdaptiveAveragePooling{}D": {"output_size": 3},
            "AdaptiveMaxPooling{}D": {"output_size": 3},
            "GlobalAveragePooling{}D": {},
            "GlobalMaxPooling{}D": {"keepdims": True},
            "Cropping{}D": {"cropping": 1},
            "UpSampling{}D": {"size": 2},
            "ZeroPadding{}D": {"padding": 2},
        }
        for pattern, given in arguments.items():
            if kind := getattr(layers, pattern.format(rank), None):
                yield Case(kind(**given), x)
        conv = getattr(layers, f"Conv{rank}D")
        yield Case(conv(4, 2, dilation_rate=2, padding="causal" if rank == 1 else "same"), x, label="dilated")
        yield Case(getattr(layers, f"SpatialDropout{rank}D")(0.4), x, training=True)
        yield Case(getattr(layers, f"ConvLSTM{rank}D")(2, 2, padding="same", return_sequences=True), floats(3, *sizes, 2))
    x = floats(6, 7, 4)
    yield Case(layers.Conv2D(6, 3, groups=2), x, label="grouped")
    yield Case(layers.Conv2D(5, 3, data_format="channels_first"), x, label="channels-first")
    yield Case(layers.MaxPooling2D(data_format="channels_first"), x, label="channels-first")
    for method in ("bilinear", "bicubic", "lanczos3"):
        yield Case(layers.UpSampling2D(interpolation=method), x, label=method)


def sequence_layers():
    x, memory, mask = floats(5, 6), floats(7, 6), np.arange(5) < np.array([[5], [2], [3]] * (BATCH // 3))

    def masked(layer, x, mask):
        return layer(x, mask=mask)

    def attend(layer, x, memory):
        return layer(x, memory, return_attention_scores=True)

    for kind in (layers.SimpleRNN, layers.GRU, layers.LSTM):
        yield Case(kind(4), x)
        yield Case(kind(4, return_sequences=True, return_state=True, go_backwards=True), x, mask, label="masked", call=masked)
    yield Case(layers.GRU(4, reset_after=False, unroll=True), x, label="unrolled")
    yield Case(layers.Bidirectional(layers.LSTM(4, return_sequences=True)), x, mask, call=masked)
    yield Case(layers.RNN(layers.StackedRNNCells([layers.LSTMCell(4), layers.GRUCell(3), layers.SimpleRNNCell(2)])), x)
    yield Case(layers.Attention(use_scale=True), x, memory)
    yield Case(layers.Attention(score_mode="concat"), x, x, label="causal", use_causal_mask=True)
    yield Case(layers.AdditiveAttention(), x, memory)
    yield Case(layers.MultiHeadAttention(2, 4, value_dim=3), x, memory, call=attend)
    yield Case(layers.MultiHeadAttention(2, 4), x, label="causal", call=lambda layer, x: layer(x, x, use_causal_mask=True))
    yield Case(layers.MultiHeadAttention(2, 4, attention_axes=(1, 2)), floats(3, 4, 5), label="image", call=lambda layer, x: layer(x, x))
    yield Case(layers.GroupQueryAttention(4, 4, 2), x, memory, call=lambda layer, x, memory: layer(x, memory))


def feature_layers():
    words = strings(["a", "b"], ["zebra", ""], ["c", "a"])
    text = strings(["The cat, the HAT!"], ["a café  cat"], [""])
    for mode in ("one_hot", "multi_hot", "count"):
        yield Case(layers.CategoryEncoding(9, mode), integers(4), label=mode)
    for mode in ("int", "multi_hot", "count"):
        yield Case(layers.StringLookup(vocabulary=["a", "b", "c"], num_oov_indices=2, output_mode=mode), words, label=mode)
        yield Case(layers.IntegerLookup(vocabulary=[1, 5, 7], num_oov_indices=2, output_mode=mode), integers(4), label=mode)
    yield Case(layers.StringLookup(vocabulary=["a", "b", "c"], invert=True), integers(4, high=5), label="inverted")
    for label, given in {
        "words": {"output_sequence_length": 6},
        "characters": {"split": "character"},
        "tf-idf": {"ngrams": 2, "output_mode": "tf_idf"},
    }.items():
        vectorize = layers.TextVectorization(**given)
        vectorize.adapt(["the cat sat", "a hat on the cat"])
        yield Case(vectorize, text, label=label)
    yield Case(layers.Hashing(7), words)
    yield Case(layers.Hashing(7, mask_value=0, salt=[3, 4]), integers(4), label="salted")
    yield Case(layers.HashedCrossing(11, "one_hot"), words[:, :1], integers(1))
    yield Case(layers.Discretization([-1.0, 0.0, 0.5]), floats(4))
    yield Case(layers.Normalization(mean=[1.0, 2.0], variance=[0.5, 3.0]), floats(2))
    yield Case(layers.MelSpectrogram(64, 16, num_mel_bins=6), floats(200), tolerance=1e-3)
    for mode in ("log", "stft"):
        yield Case(layers.STFTSpectrogram(mode, frame_length=32), floats(200, 1), label=mode, tolerance=1e-3)


def image_layers():
    """The random ones draw from seeds that the model saves, so their first training step has one answer."""
    x = floats(12, 16, 3, low=0, high=255).round()
    for method in ("bilinear", "nearest", "bicubic", "lanczos5"):
        yield Case(layers.Resizing(7, 20, method, antialias=method == "bicubic"), x, label=method)
    yield Case(layers.Resizing(8, 8, crop_to_aspect_ratio=True), x, label="cropped")
    yield Case(layers.Resizing(8, 8, pad_to_aspect_ratio=True), x, label="padded")
    yield Case(layers.RandomErasing(fill_value=7.0), x, training=True)
    for layer in (
        layers.Rescaling(1 / 127.5, -1),
        layers.CenterCrop(8, 9),
        layers.Pipeline([layers.CenterCrop(8, 9), layers.AutoContrast()]),
        layers.AugMix(num_chains=1, chain_depth=1),
        layers.AutoContrast(),
        layers.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2)),
        layers.CutMix(),
        layers.Equalization(),
        layers.MixUp(),
        layers.Mosaic(),
        layers.RandAugment(),
        layers.RandomBrightness(0.3),
        layers.RandomColorDegeneration(0.5),
        layers.RandomColorJitter(brightness_factor=0.2, contrast_factor=0.2, saturation_factor=0.2, hue_factor=0.2),
        layers.RandomContrast(0.3),
        layers.RandomCrop(8, 9),
        layers.RandomElasticTransform(),
        layers.RandomFlip(),
        layers.RandomGaussianBlur(),
        layers.RandomGrayscale(),
        layers.RandomHue(0.3),
        layers.RandomInvert(),
        layers.RandomPerspective(),
        layers.RandomPosterization(3),
        layers.RandomRotation(0.2),
        layers.RandomSaturation(0.3),
        layers.RandomSharpness(0.5),
        layers.RandomShear(0.2, 0.2),
        layers.RandomTranslation(0.2, 0.2),
        layers.RandomZoom(0.3),
        layers.Solarization(0.1, 0.5),
    ):
        yield Case(layer, x, training=True)

    def limit_boxes(layer, images, boxes, labels):
        return layer({"images": images, "bounding_boxes": {"boxes": boxes, "labels": labels}})["bounding_boxes"]

    yield Case(layers.MaxNumBoundingBoxes(4, bounding_box_format="xyxy"), x, floats(2, 4), floats(2), call=limit_boxes)


def reloaded_layer(folder):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    model.export(str(folder / "inner"), verbose=False)
    return Case(layers.TFSMLayer(str(folder / "inner")), floats(4))


def require_every_layer(cases):
    public = {kind for kind in vars(layers).values() if isinstance(kind, type) and issubclass(kind, layers.Layer)}
    used = {type(layer) for case in cases for layer in case.layer._flatten_layers()}
    if missing := {kind.__name__ for kind in public - used} - NOT_EXPORTED:
        sys.exit(f"no case has these layers: {', '.join(sorted(missing))}")
    print(f"{len(public & used)} kinds of layer in {len(cases)} models")


def export(case, folder):
    case.prepare()
    archive = keras.export.ExportArchive()
    archive.track(case.layer)
    specs = [tf.TensorSpec((None, *x.shape[1:]), tf.as_dtype(x.dtype), f"x{i}") for i, x in enumerate(case.inputs)]
    serve = archive.add_endpoint("serving_default", lambda *xs: {f"y{i}": y for i, y in enumerate(tf.nest.flatten(case(*xs)))}, specs)
    archive.write_out(str(folder), verbose=False)
    outputs = {key: y.numpy() for key, y in serve(*case.inputs).items()}
    if isinstance(case, Application) and not REALISTIC:
        assert outputs["y0"].std(axis=0).mean() > 0.01 * np.abs(outputs["y0"]).mean(), "the answer hardly depends on the image"
    return {spec.name: x for spec, x in zip(specs, case.inputs)}, outputs, case.tolerance


def main():
    sweep = Sweep(__doc__)
    keras.utils.set_random_seed(0)
    groups = (core_layers, spatial_layers, sequence_layers, feature_layers, image_layers)
    layer_cases = [case for group in groups for case in group()]
    if not FROM_JAX:
        layer_cases.append(reloaded_layer(sweep.folder))
        require_every_layer(layer_cases)
    for suite, cases in (("layers", layer_cases), ("applications", (Application(*entry) for entry in APPLICATIONS.items()))):
        for case in cases:
            sweep.add(suite, case.name, functools.partial(export, case))
    return sweep.status


if __name__ == "__main__":
    sys.exit(main())
