#!/usr/bin/env python3
"""Measures runnel-server on loopback: serving.py BUILD DIR

It needs wrk, the packages of tests/requirements.txt, and the folders small_mlp and resnet50 that workloads.py wrote to DIR.
"""

import contextlib
import http.client
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import model_management_pb2, model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

GRPC_PORT, REST_PORT = 18500, 18501
BUILD, WORKLOADS = (pathlib.Path(argument).resolve() for argument in sys.argv[1:3])


class Server:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = pathlib.Path(f"/proc/{process.pid}")
        self.channel = grpc.insecure_channel(f"127.0.0.1:{GRPC_PORT}", [("grpc.max_reconnect_backoff_ms", 100)])
        grpc.channel_ready_future(self.channel).result(60)

    def serve(self, **folders: pathlib.Path) -> None:
        models = [{"name": name, "base_path": str(folder)} for name, folder in folders.items()]
        request = model_management_pb2.ReloadConfigRequest(config={"model_config_list": {"config": models}})
        model_service_pb2_grpc.ModelServiceStub(self.channel).HandleReloadConfigRequest(request)

    def seconds(self) -> float:
        return sum(map(int, (self.process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int((self.process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


@contextlib.contextmanager
def running(scratch: pathlib.Path, *flags: str) -> Iterator[Server]:
    (scratch / "empty").write_text("model_config_list {}")
    command = [f"{BUILD}/runnel-server", f"--port={GRPC_PORT}", f"--rest_api_port={REST_PORT}", f"--model_config_file={scratch}/empty"]
    with subprocess.Popen([*command, f"--allowed_model_paths={scratch},{WORKLOADS}", *flags], stderr=subprocess.DEVNULL) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def load(server: Server, scratch: pathlib.Path, label: str, x: np.ndarray, connections: int) -> None:
    (scratch / "body").write_text(json.dumps({"instances": x.tolist()}))
    (scratch / "post.lua").write_text(f'wrk.method = "POST"; wrk.body = io.open("{scratch}/body"):read("*a")')
    before = server.seconds()
    url = f"http://127.0.0.1:{REST_PORT}/v1/models/m:predict"
    text = subprocess.check_output(["wrk", "-t1", f"-c{connections}", "-d3", "--latency", "-s", f"{scratch}/post.lua", url], text=True)
    assert "Non-2xx" not in text, text
    count, rate, median, tail = (
        re.findall(pattern, text)[0] for pattern in (r"(\d+) requests", r"Requests/sec: +(\S+)", r"50% +(\S+)", r"99% +(\S+)")
    )
    cost = (server.seconds() - before) / int(count) * 1e6
    print(f"{label}, {connections} at once: {float(rate):.0f} a second, median {median}, 99% {tail}, {cost:.0f} us of processor time each")


def post(connection: http.client.HTTPConnection, body: bytes) -> bytes:
    connection.request("POST", "/v1/models/m:predict", body)
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return answer


def save(folder: pathlib.Path, module: tf.Module, shape: list[int | None]) -> pathlib.Path:
    tf.saved_model.save(module, folder, module.serve.get_concrete_function(tf.TensorSpec(shape, name="x")))
    return folder


def constant_model(value: float) -> tf.Module:
    """Each of its 16 MB of weights goes into each answer."""
    module = tf.Module()
    module.weights = tf.Variable(np.full([2048, 2048], value, np.float32))
    module.serve = tf.function(lambda x: tf.reduce_mean(tf.tile(x, [1, 2048]) @ module.weights, 1) / 2048)
    return module


def speed(server: Server, scratch: pathlib.Path) -> None:
    for name in "small_mlp", "resnet50":
        (path,) = (WORKLOADS / name).glob("*.npy")
        server.serve(m=WORKLOADS / name / "model")
        bare = subprocess.check_output([BUILD / "runnel", "bench", path.parent / "model", f"--feed={path.stem}=@{path}", "--json"])
        print(f"{name}, the bare library: {json.loads(bare)['median_seconds'] * 1e6:.1f} us")
        for connections in 1, 16:
            load(server, scratch, f"{name} over REST", np.load(path), connections)
        request = predict_pb2.PredictRequest(model_spec={"name": "m"}, inputs={path.stem: tf.make_tensor_proto(np.load(path))})
        predict = prediction_service_pb2_grpc.PredictionServiceStub(server.channel).Predict
        for calls in 1, 16:
            before, start, count = server.seconds(), time.perf_counter(), 0
            while time.perf_counter() < start + 3:
                count += len([answer.result() for answer in [predict.future(request) for _ in range(calls)]])
            rate, cost = count / (time.perf_counter() - start), (server.seconds() - before) / count * 1e6
            print(f"{name} over gRPC from Python, {calls} at once: {rate:.0f} a second, {cost:.0f} us of processor time each")


def parsing(server: Server, scratch: pathlib.Path) -> None:
    module = tf.Module()
    module.serve = tf.function(lambda x: x[:, 0, 0, 0])
    server.serve(m=save(scratch / "first_pixel", module, [None, 224, 224, 3]))
    pixels = np.random.default_rng(0).integers(256, size=[1, 224, 224, 3])
    load(server, scratch, "a picture of whole numbers", pixels, 1)
    load(server, scratch, "a picture of 17-digit numbers", pixels / 255, 1)


def reloads(server: Server, scratch: pathlib.Path) -> None:
    folders, done, answers = [save(scratch / f"all_{value}", constant_model(value), [None, 1]) for value in (1, 2)], threading.Event(), []

    def ask() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", REST_PORT)
        while not done.is_set():
            answers.append(post(connection, b'{"inputs": [[1]]}'))
            time.sleep(0.002)

    server.serve(m=folders[0])
    client = threading.Thread(target=ask)
    client.start()
    sizes = []
    for turn in range(1000):
        server.serve(m=folders[turn % 2])
        sizes.append(server.megabytes())
    assert client.is_alive()
    done.set()
    client.join()
    first, last = np.median(sizes[:20]), np.median(sizes[-20:])
    print(f"1,000 reloads: {len(answers)} answers, all of {set(answers)}; {first:.1f} MB at first, {last:.1f} at last")


def latency_while_loading(server: Server) -> None:
    small = WORKLOADS / "small_mlp/model"
    body = json.dumps({"instances": np.load(next(small.parent.glob("*.npy"))).tolist()}).encode()
    connection, quiet, busy = http.client.HTTPConnection("127.0.0.1", REST_PORT), list[float](), list[float]()

    def ask(times: list[float]) -> None:
        time.sleep(0.001)
        start = time.perf_counter()
        post(connection, body)
        times.append(time.perf_counter() - start)

    for _ in range(10):
        server.serve(m=small)
        for _ in range(300):
            ask(quiet)
        loader = threading.Thread(target=lambda: server.serve(m=small, other=WORKLOADS / "resnet50/model"))
        loader.start()
        while loader.is_alive():
            ask(busy)
    print(
        f"99th percentile: {np.percentile(quiet, 99) * 1e6:.0f} us when quiet, {np.percentile(busy, 99) * 1e6:.0f} us while resnet50 loads"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = pathlib.Path(folder)
        for measure in speed, parsing, reloads, lambda server, _: latency_while_loading(server):
            with running(scratch) as server:
                measure(server, scratch)


if __name__ == "__main__":
    main()
