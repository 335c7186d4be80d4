#!/usr/bin/env python3
"""Writes the small models and pipelines of this folder, with the packages of bench/requirements.txt. Run it from the repository's root."""

import pathlib
import shutil
import tempfile

import keras
import tensorflow as tf

HERE = pathlib.Path("tests/exports")
Dataset = tf.data.Dataset


def save(module, name, **arguments):
    tf.saved_model.save(module, str(HERE / name), **arguments)
    (HERE / name / "fingerprint.pb").unlink()


def write_lookup(name, words, weights):
    """Gives each word's weight, through an asset, a variable and a mutable table."""
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = pathlib.Path(scratch, "words.txt")
        vocabulary.write_text("".join(f"{word}\n" for word in words))
        m = tf.Module()
        m.words = tf.saved_model.Asset(str(vocabulary))
        m.ids = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(m.words, tf.string, -2, tf.int64, -1), 0)
        m.weights = tf.Variable(weights, name="weights")
        m.codes = tf.Variable(tf.constant([1, -2], tf.qint8), name="codes", trainable=False)
        m.offsets = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        m.offsets.insert("a", 100 * weights[0])

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "word")])
        def serve(word):
            return {"weight": tf.gather(m.weights, m.ids.lookup(word)) + m.offsets.lookup(word), "words": tf.io.read_file(m.words)}

        save(m, name, signatures=serve)


def write_frozen_layers():
    model = keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(2, name=name) for name in ("frozen", "lora", "head"))], name="net")
    model.layers[0].trainable = False
    model.layers[1].enable_lora(1)
    model.export(str(HERE / "frozen_layers"), verbose=False)
    (HERE / "frozen_layers/fingerprint.pb").unlink()


def write_unsaved_gradients():
    @tf.custom_gradient
    def reverse(x):
        return 3 * x, lambda dy: -3 * dy

    def rounded(x):
        with tf.compat.v1.get_default_graph().gradient_override_map({"Round": "Identity"}):
            return tf.round(x)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tanh = tf.tanh(tf.cast(x, tf.float64))
        for name, y in {"reverse": reverse(x), "swish": tf.nn.silu(x), "gentle_swish": tf.nn.silu(x, 0.5), "tanh": tanh}.items():
            tf.identity(y, f"y_{name}")
        tf.identity(rounded(x), "y_rounded")
    (HERE / "unsaved_gradients.pb").write_bytes(graph.as_graph_def().SerializeToString())


def write_composite_inputs():
    """Sums each row of a ragged tensor and of a sparse one."""
    specs = [tf.RaggedTensorSpec([None, None], tf.int32), tf.SparseTensorSpec([None, None], tf.int32)]

    @tf.function(input_signature=specs)
    def serve(words, counts):
        return {"words": tf.reduce_sum(words, axis=1), "counts": tf.sparse.reduce_sum(counts, axis=1)}

    save(tf.Module(), "composite_inputs", signatures=serve)


def write_unknown_dtype():
    """One signature reads a variable of four bits, and the other does not."""
    m = tf.Module()
    m.narrow, m.factor = tf.Variable(tf.constant([1, 2], tf.dtypes.experimental.int4), trainable=False), tf.Variable(3.0)
    spec = [tf.TensorSpec([], tf.float32, "x")]
    scale = tf.function(lambda x: {"y": x * m.factor}, input_signature=spec)
    read = tf.function(lambda x: {"y": x * tf.cast(tf.cast(m.narrow, tf.int8), tf.float32)}, input_signature=spec)
    save(m, "unknown_dtype", signatures={"scale": scale, "read": read})


def write_training_step():
    """bench/workloads.py's train_cnn, but narrow. It gives its loss."""
    keras.utils.set_random_seed(0)
    stack = [layer for _ in range(2) for layer in (keras.layers.Conv2D(3, 3, activation="relu"), keras.layers.MaxPool2D())]
    model = keras.Sequential([keras.Input((10, 10, 1)), *stack, keras.layers.Flatten(), keras.layers.Dense(4)])
    weights = [weight.value for weight in model.trainable_weights]
    m = tf.Module()
    m.weights, m.steps = list(weights), tf.Variable(0.0)
    m.first, m.second = ([tf.Variable(tf.zeros_like(weight)) for weight in weights] for _ in range(2))

    @tf.function(input_signature=[tf.TensorSpec([4, 10, 10, 1], tf.float32, "x")])
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1, 1, 1], model(x)))
        t = m.steps.assign_add(1.0)
        settings = {"beta1_power": 0.9**t, "beta2_power": 0.999**t, "lr": 0.01, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-7}
        for weight, first, second, gradient in zip(weights, m.first, m.second, tape.gradient(loss, weights)):
            tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=first.handle, v=second.handle, grad=gradient, **settings)
        return {"loss": loss}

    save(m, "train_cnn", signatures=step)


def write_pipelines():
    def noise(seed=None):
        return tf.random.uniform([], 0, 10**6, tf.int64, seed=seed)

    def slowly(i):
        return i + tf.cast(tf.reduce_sum(tf.sin(tf.fill([4000], tf.cast(i, tf.float32)))) > 1e9, tf.int64)

    layer = keras.layers.GaussianNoise(1.0, seed=2)
    counts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def count(i):
        counts.insert(i % 3, counts.lookup(i % 3) + 1)
        return counts.lookup(i % 3)

    def run_of_noise(_):
        return Dataset.range(5).map(lambda i: slowly(i) + noise(3))

    Dataset.from_tensor_slices({"user": [1, 2, 3], "item": [10, 20, 30], "label": [0, 0, 1]}).save(str(HERE / "ratings"))
    ragged = tf.ragged.constant([[1, 2], [], [3]])
    pipelines = {
        "composites": Dataset.from_tensor_slices(((10 * ragged).to_sparse(), ragged)).batch(2),
        "nested_ragged": Dataset.from_tensors(tf.ragged.constant([[["a"], []], [["b", "c"]]])),
        "seeded_map": Dataset.range(40).map(lambda i: slowly(i) + noise(1), num_parallel_calls=4).prefetch(3),
        "keras_noise": Dataset.range(40).map(lambda i: layer(tf.cast(slowly(i), tf.float32)[None], training=True), num_parallel_calls=4),
        "counting_map": Dataset.range(12).map(count),
        "seeded_flat_map": Dataset.range(4).flat_map(lambda _: Dataset.from_tensors(noise(2)).repeat(3)),
        "seeded_interleave": Dataset.range(6).interleave(run_of_noise, 3, num_parallel_calls=3),
        "unseeded_filter": Dataset.range(100).filter(lambda _: noise() % 2 == 0),
        "inner_shuffle": Dataset.range(5).flat_map(lambda i: Dataset.range(20 * i, 20 * i + 20).shuffle(20)),
        "snapshot": Dataset.range(10).snapshot("snapshot", shard_func=lambda i: i % 2),
        "endless_unique": Dataset.counter().unique(),
        "endless_groups": Dataset.counter().group_by_window(lambda i: i, lambda _, window: window, 2),
        "named": Dataset.load(str(HERE / "ratings")).batch(3),
        "unnamed": Dataset.from_tensor_slices(([1, 2, 3], [10, 20, 30])).batch(3),
    }
    for name, dataset in pipelines.items():
        variant = tf.data.experimental.to_variant(dataset)
        (HERE / f"{name}.pb").write_bytes(tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1).numpy())


def main():
    for folder in HERE.iterdir():
        if folder.is_dir():
            shutil.rmtree(folder)
    write_lookup("lookup_1", "ab", [1.0, 2.0])
    write_lookup("lookup_2", "ba", [5.0, 7.0])
    write_frozen_layers()
    write_unsaved_gradients()
    write_composite_inputs()
    write_unknown_dtype()
    write_training_step()
    write_pipelines()


if __name__ == "__main__":
    main()
