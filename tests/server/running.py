"""Starts runnel-server on loopback, and saves the models that the tests give it."""

import http.client
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import time

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
import grpc
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

SERVER = os.environ["RUNNEL_SERVER"]
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = pathlib.Path(SCRATCH.name)


class Saved(tf.Module):
    def __init__(self, offset):
        self.offset = tf.Variable(float(offset))
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def serving_default(self, x):
        return {"y": x / 2 + self.offset}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int8)])
    def mixed(self, word, count):
        return {"upper": tf.strings.upper(word), "same_bytes": word, "odd": count % 2 == 1, "half": tf.cast(count, tf.float16) / 2}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def regress(self, inputs):
        features = tf.io.parse_example(inputs, {name: tf.io.FixedLenFeature([], tf.float32) for name in "ab"})
        return {"outputs": features["a"] - features["b"]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def classify(self, inputs):
        score = self.regress(inputs)["outputs"]
        return {"scores": tf.stack([score, -score], 1), "classes": tf.tile([["up", "down"]], [tf.size(score), 1])}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def batch(self, index):
        """Each row says how many rows ran with it. An index of 9 never ends, and a larger one fails."""
        start = tf.reduce_max(tf.gather([0] * 9 + [1], index))
        zero = tf.while_loop(lambda y: y > 0, lambda y: [y % 7 + 1], [start])[0]
        return {"rows": tf.fill(tf.shape(index), tf.size(index) + zero), "index": index}

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def count(self, x):
        return {"calls": tf.fill(tf.shape(x), self.calls.assign_add(1))}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def read(self, path):
        return {"text": tf.io.read_file(path)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def write(self, path):
        tf.io.write_file(path, "written")
        return {"path": path}


def save(offset):
    model, folder = Saved(offset), FOLDER / f"offset_{offset}"
    names = ("serving_default", "mixed", "regress", "classify", "batch", "count", "read", "write")
    tf.saved_model.save(model, folder, {name: getattr(model, name) for name in names})
    return folder


def until(condition):
    """Waits for the first true result."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def accepts(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Server:
    def __init__(self, *flags, wait=True):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            self.grpc_port, self.rest_port = first.getsockname()[1], second.getsockname()[1]
        self.folder = pathlib.Path(tempfile.mkdtemp(dir=FOLDER))
        with open(self.folder / "log", "w") as log:
            command = [SERVER, f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}", *flags]
            self.process = subprocess.Popen(command, stderr=log, cwd=self.folder)
        if wait:
            until(lambda: "REST is at" in self.log() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}")
        self.predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.terminate()
        assert self.process.wait(120) == 0, self.log()

    def log(self):
        return (self.folder / "log").read_text()

    def send(self, path, body=None, headers=None):
        """Gives the connection, with the answer still to read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=120)
        connection.request("GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection

    def rest(self, path, body=None, headers=None):
        return receive(self.send(path, body, headers))


def receive(connection):
    response = connection.getresponse()
    text = response.read()
    connection.close()
    return response.status, json.loads(text) if response.headers["Content-Type"] == "application/json" else text.decode()
