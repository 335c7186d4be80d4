"""Tests the Python package, on models that TensorFlow saves here."""

import multiprocessing
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import unittest

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
import numpy as np
import runnel
import tensorflow as tf

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = pathlib.Path(SCRATCH.name)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Saved(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(X.T / 4, name="weights")

    @tf.function
    def __call__(self, x, training=False):
        y = tf.tanh(x @ self.weights)
        return [y, {"twice": 2 * y}] if training else y

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def dense(self, x):
        return {"y": self(x)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.int8)])
    def text(self, words, count):
        return {"upper": tf.strings.upper(words), "count": count}

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def same(self, x):
        return {"y": x}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def endless(self, x):
        return {"y": tf.while_loop(lambda y: y >= 0, lambda y: [tf.abs(tf.sin(y))], [x])[0]}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def large(self, size):
        return {"y": tf.cumsum(tf.sort(tf.ones([size])))[-1]}


SAVED = Saved()
SAVED(X), SAVED(X, training=True)
tf.saved_model.save(SAVED, FOLDER / "model", {name: getattr(SAVED, name) for name in ("dense", "text", "same", "endless", "large")})
MODEL = runnel.load(FOLDER / "model")


def in_worker(rows):
    return MODEL.signatures["dense"](x=np.ones((rows, 3), np.float32))["y"].sum()


class ModelTest(unittest.TestCase):
    def test_a_signature_gives_tensorflows_answer(self):
        dense = MODEL.signatures["dense"]
        self.assertEqual(dense.inputs, {"x": ("x", np.float32, (None, 3))})
        for x in (X, X.tolist(), X.astype(">f8"), np.asfortranarray(X), tf.constant(X)):
            np.testing.assert_allclose(dense(x=x)["y"].numpy(), SAVED(X), rtol=1e-6)

    def test_calling_the_model_chooses_the_trace(self):
        np.testing.assert_allclose(MODEL(X), SAVED(X), rtol=1e-6)
        y, rest = MODEL(X, training=True)
        np.testing.assert_array_equal(rest["twice"], 2 * y)
        with self.assertRaisesRegex(TypeError, "not saved for such"):
            MODEL(X, training="yes")

    def test_a_bare_graph(self):
        graph = tf.function(lambda x: tf.square(x + 1, name="y")).get_concrete_function(tf.TensorSpec([None], name="x")).graph
        (FOLDER / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        model = runnel.load(FOLDER / "graph.pb")
        self.assertEqual([y.tolist() for y in model(x=[1, 2]).values()], [[4, 9]])
        self.assertEqual([y.tolist() for y in model.prune("add", "y")([5]).values()], [[25]])

    def test_gradients(self):
        x = tf.constant(X / 8)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = SAVED(x)
        gradients = MODEL.signatures["dense"].gradient({"x": x}, "y", ["x", "weights"])
        for got, expected in zip(gradients.values(), tape.gradient(y, [x, SAVED.weights]), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5)

    def test_strings_are_bytes(self):
        upper = MODEL.signatures["text"](words=["é a", b"b\0"], count=1)["upper"]
        self.assertEqual(upper.tolist(), ["é A".encode(), b"B\0"])

    def test_values_are_never_changed_to_fit(self):
        text = MODEL.signatures["text"]
        self.assertRaises(OverflowError, text, words=[], count=200)
        self.assertRaises(TypeError, text, words=[], count=1.5)
        self.assertRaises(TypeError, text, words=[1], count=1)
        self.assertRaises(OverflowError, MODEL.signatures["same"], x=[1e100])

    def test_errors_are_ordinary(self):
        with self.assertRaisesRegex(FileNotFoundError, "absent") as caught:
            runnel.load(FOLDER / "absent")
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).code, "NOT_FOUND")
        self.assertRaisesRegex(ValueError, r"\[2,2\]", MODEL.signatures["dense"], x=X[:, :2])
        self.assertRaisesRegex(TypeError, "no input z", MODEL.signatures["dense"], z=X)
        self.assertRaisesRegex(ValueError, "not fed: count", MODEL.signatures["text"], words=[])

    def test_an_output_outlives_its_input_and_model(self):
        x = np.ones(1 << 16, np.float32)
        y = runnel.load(FOLDER / "model").signatures["same"](x=x)["y"]
        x[:] = 2
        del x
        self.assertEqual(y.sum(), 1 << 16)

    def test_dlpack_goes_in_and_out(self):
        class Foreign:
            __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

        y = MODEL.signatures["dense"](x=Foreign())["y"]
        self.assertTrue(np.shares_memory(np.from_dlpack(y), y))
        np.testing.assert_allclose(y, SAVED(X), rtol=1e-6)

    def test_a_deadline(self):
        self.assertRaises(TimeoutError, MODEL.signatures["endless"].run, {"x": 1}, timeout=0.05)

    def test_control_c_from_a_thread_that_needs_the_gil(self):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        self.assertRaises(KeyboardInterrupt, MODEL.signatures["endless"].run, {"x": 1}, timeout=60)

    def test_forked_workers(self):
        expected = in_worker(200_000)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            self.assertEqual(pool.map_async(in_worker, [200_000] * 4).get(60), [expected] * 4)

    def test_memory_is_given_back(self):
        def resident():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

        before = resident()
        MODEL.signatures["large"](size=15_000_000)
        MODEL.release_memory()
        self.assertLess(resident() - before, 20e6)

    def test_any_order_of_import(self):
        run = f"runnel.load('{FOLDER}/model').signatures['same'](x=[1])"
        for program in (f"import tensorflow, runnel; {run}", f"import runnel, sys; {run}; assert 'tensorflow' not in sys.modules"):
            subprocess.run([sys.executable, "-c", program], check=True)


class DatasetTest(unittest.TestCase):
    def test_names_and_saved_state(self):
        dataset = tf.data.Dataset.range(20).shuffle(8, seed=1).map(lambda i: ({"b": i, "a": 2 * i}, -i)).batch(4)
        runnel.export_dataset(dataset, FOLDER / "pipeline.pb")
        loaded = runnel.load_dataset(FOLDER / "pipeline.pb")
        first = iter(loaded)
        batch, (features, labels) = next(first), next(iter(dataset))
        self.assertEqual(list(batch), ["a", "b", "1"])
        np.testing.assert_array_equal(list(batch.values()), [features["a"], features["b"], labels])
        second = iter(loaded)
        second.restore(first.save())
        rest = [batch["b"].tolist() for batch in first]
        self.assertEqual((len(rest), rest), (4, [batch["b"].tolist() for batch in second]))

    def test_records(self):
        with tf.io.TFRecordWriter(str(FOLDER / "a.tfrecord")) as writer:
            for i in range(5):
                example = tf.train.Example()
                example.features.feature["id"].int64_list.value.append(i)
                example.features.feature["x"].float_list.value.extend([i, -i])
                writer.write(example.SerializeToString())
        batches = list(runnel.read_records(FOLDER / "*.tfrecord", 2, {"id": (np.int64, []), "x": (np.float32, [2])}))
        self.assertEqual([batch["id"].tolist() for batch in batches], [[0, 1], [2, 3], [4]])
        self.assertEqual(next(iter(runnel.read_records(FOLDER / "a.tfrecord", 2)))["x"].tolist(), [[0, 0], [1, -1]])


if __name__ == "__main__":
    unittest.main()
