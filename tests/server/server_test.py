"""Tests runnel-server through the real clients of TensorFlow Serving and of Triton."""

import concurrent.futures
import contextlib
import gzip
import json
import math
import pathlib
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import unittest

import grpc
import numpy as np
import tritonclient.grpc
import tritonclient.http
from google.protobuf import text_format
from running import FOLDER, Server, accepts, receive, save, tf, until
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)
from tritonclient.utils import InferenceServerException

MODELS = {offset: save(offset) for offset in (1, 2, 3)}
PLAIN = ("--model_name=m", f"--model_base_path={MODELS[1]}")
PREDICT = "/v1/models/m:predict"
ZEROS = {"instances": [[0, 0]]}


def predict_request(signature="", **inputs):
    request = predict_pb2.PredictRequest(inputs={name: tf.make_tensor_proto(value) for name, value in inputs.items()})
    request.model_spec.name, request.model_spec.signature_name = "m", signature
    return request


def batch_body(*indices):
    return {"signature_name": "batch", "inputs": list(indices)}


def written(text):
    with tempfile.NamedTemporaryFile("w", dir=FOLDER, delete=False) as file:
        file.write(text)
    return file.name


def versions(*numbers):
    base = pathlib.Path(tempfile.mkdtemp(dir=FOLDER))
    for number in numbers:
        shutil.copytree(MODELS[number], base / str(number))
    return base


def config(base, rest=""):
    return f'model_config_list {{ config {{ name: "m" base_path: "{base}" model_platform: "tensorflow" {rest} }} }}'


def specific(*numbers):
    return f"model_version_policy {{ specific {{ versions: {list(numbers)} }} }}"


class Case(unittest.TestCase):
    def assert_refused(self, answer, status, words):
        self.assertEqual(answer[0], status, answer)
        self.assertIn(words, answer[1]["error"])

    def assert_fails(self, code, words, call, *arguments):
        with self.assertRaises(grpc.RpcError) as raised:
            call(*arguments)
        self.assertEqual(raised.exception.code().name, code, raised.exception.details())
        self.assertIn(words, raised.exception.details())


class Protocols(Case):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server(*PLAIN, "--monitoring_config_file=" + written("prometheus_config { enable: true }")))

    def test_rows_and_columns(self):
        rest = self.server.rest
        self.assertEqual(rest(PREDICT, {"instances": [[2, 4.0], [-1, 1e1]]}), (200, {"predictions": [[2.0, 3.0], [0.5, 6.0]]}))
        self.assertEqual(rest(PREDICT, {"instances": [{"x": [2, 4]}]}), (200, {"predictions": [[2.0, 3.0]]}))
        self.assertEqual(rest(PREDICT, {"inputs": {"x": [[2, 4]], "extra": None}}), (200, {"outputs": [[2.0, 3.0]]}))
        self.assertEqual(rest("/v1/models/%6d/versions/1:predict", {"inputs": [2]}), (200, {"outputs": [2.0]}))
        self.assertIsInstance(rest(PREDICT, ZEROS)[1]["predictions"][0][0], float)
        outputs = rest(PREDICT, b'{"inputs": [[1, NaN], [-Infinity, 3], [1e-400, 12345678901234567890123]]}')[1]["outputs"]
        np.testing.assert_array_equal(
            np.float32(outputs), np.float32([[1.5, math.nan], [-math.inf, 2.5], [1, 12345678901234567890123 / 2]])
        )

    def test_a_body_as_people_send_it(self):
        for body, headers in [
            (b'\xef\xbb\xbf{\r\n\t"instances": [ [ 0 ,\r\n0 ] ]\r\n}\r\n', {"Content-Type": "text/plain"}),
            (gzip.compress(json.dumps(ZEROS).encode()), {"Content-Encoding": "gzip"}),
            (iter([b'{"instances"', b": [[0, 0]]}"]), {"Expect": "100-continue"}),
        ]:
            self.assertEqual(self.server.rest(PREDICT, body, headers), (200, {"predictions": [[1.0, 1.0]]}))

    def test_strings_and_several_outputs(self):
        body = {"instances": [{"word": 'a"\n', "count": 3}, {"count": -128, "word": {"b64": "/w=="}}], "signature_name": "mixed"}
        rows = [
            {"upper": 'A"\n', "same_bytes": {"b64": "YSIK"}, "odd": True, "half": 1.5},
            {"upper": {"b64": "/w=="}, "same_bytes": {"b64": "/w=="}, "odd": False, "half": -64.0},
        ]
        self.assertEqual(self.server.rest(PREDICT, body), (200, {"predictions": rows}))

    def test_bad_bodies_name_the_cause(self):
        mixed = '{"signature_name": "mixed", "instances": [%s]}'
        for body, words in [
            ("", "JSON Parse error"),
            ('{"inputs": [1,]}', "JSON Parse error"),
            ('{"inputs": [1 2]}', "JSON Parse error"),
            ('{"inputs": [01]}', "JSON Parse error"),
            ('{"inputs": [1.]}', "JSON Parse error"),
            ('{"inputs": [1]}\0', "NUL"),
            ("[1]", "object"),
            ("[" * 100_000, "nested"),
            ("{}", "instances"),
            ('{"instances": []}', "one or more"),
            ('{"instances": [[1, 2], [3]]}', "an array of 1 where an array of 2"),
            ('{"instances": [[1, "2"]]}', "a string where a value of float32"),
            ('{"inputs": [1], "signature_name": "none"}', "without none"),
            (mixed % '{"word": "a", "count": 1.0}', "a real number where a value of int8"),
            (mixed % '{"word": "a", "count": 128}', "128 is not a value of int8"),
            (mixed % '{"word": "a"}', "lacks the input count"),
            (mixed % '{"word": "a", "count": 1}, {"word": "b"}', "instance 1"),
            (mixed % '{"word": {"b64": "?"}, "count": 1}', "base64"),
        ]:
            with self.subTest(body[:50]):
                self.assert_refused(self.server.rest(PREDICT, body), 400, words)
        self.assert_refused(self.server.rest("/v1/models/n%1b%ff:predict", ZEROS), 404, r"Latest(n\u001b\xff)")
        self.assert_refused(self.server.rest("/v1/models/m/versions/7:predict", ZEROS), 404, "Specific(m, 7)")
        self.assert_refused(self.server.rest("/v1/models/m:guess", ZEROS), 400, "Malformed")

    def test_examples_over_rest(self):
        body = {"context": {"a": 9.0, "b": 1.0}, "examples": [{"a": 3.0}, {"b": [4.0]}]}
        self.assertEqual(self.server.rest("/v1/models/m:regress", body | {"signature_name": "regress"}), (200, {"results": [2.0, 5.0]}))
        results = self.server.rest("/v1/models/m:classify", body | {"signature_name": "classify"})[1]["results"]
        self.assertEqual(results, [[["up", 2.0], ["down", -2.0]], [["up", 5.0], ["down", -5.0]]])

    def test_status_and_metadata(self):
        available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        self.assertEqual(self.server.rest("/v1/models/m"), (200, {"model_version_status": [available]}))
        signatures = self.server.rest("/v1/models/m/metadata")[1]["metadata"]["signature_def"]["signature_def"]
        shape = {"dim": [{"size": "-1", "name": ""}, {"size": "2", "name": ""}], "unknown_rank": False}
        self.assertEqual(signatures["serving_default"]["inputs"]["x"]["tensor_shape"], shape)
        request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"}, metadata_field=["signature_def"])
        unpacked = get_model_metadata_pb2.SignatureDefMap()
        self.assertTrue(self.server.predictions.GetModelMetadata(request).metadata["signature_def"].Unpack(unpacked))
        self.assertEqual(unpacked.signature_def["mixed"].inputs["count"].dtype, tf.int8.as_datatype_enum)

    def test_predict_over_grpc(self):
        predict = self.server.predictions.Predict
        response = predict(predict_request(x=np.float32([[2, 4]])))
        self.assertEqual(response.outputs["y"].float_val, [2, 3])
        self.assertEqual((response.model_spec.version.value, response.model_spec.signature_name), (1, "serving_default"))
        request = predict_request("mixed", word=[b"a", b"\xff"], count=np.int8([1, 2]))
        request.output_filter.extend(["upper", "half"])
        outputs = {name: tf.make_ndarray(value).tolist() for name, value in predict(request).outputs.items()}
        self.assertEqual(outputs, {"upper": [b"A", b"\xff"], "half": [0.5, 1.0]})

        request = predict_request()
        request.inputs["x"].CopyFrom(tf.make_tensor_proto(4.0, shape=[2, 2]))
        self.assertEqual(predict(request).outputs["y"].float_val, [3] * 4)
        request.inputs["x"].tensor_shape.dim[0].size = 1 << 40
        self.assert_fails("RESOURCE_EXHAUSTED", "max_request_bytes", predict, request)
        self.assert_fails("INVALID_ARGUMENT", "float64", predict, predict_request(x=np.zeros([1, 2])))
        self.assert_fails("FAILED_PRECONDITION", "without none", predict, predict_request("none"))
        self.assert_fails("INVALID_ARGUMENT", "without zz", predict, predict_request(**{"z" * 100_000: 1.0}))

    def test_examples_over_grpc(self):
        features = {"feature": {"a": {"float_list": {"value": [3]}}, "b": {"float_list": {"value": [1]}}}}
        examples = {"example_list": {"examples": [{"features": features}]}}
        stub, specs = self.server.predictions, {key: {"name": "m", "signature_name": key} for key in ("regress", "classify")}
        regression = stub.Regress(regression_pb2.RegressionRequest(model_spec=specs["regress"], input=examples)).result
        classes = stub.Classify(classification_pb2.ClassificationRequest(model_spec=specs["classify"], input=examples)).result
        self.assertEqual(regression.regressions[0].value, 2)
        self.assertEqual([(each.label, each.score) for each in classes.classifications[0].classes], [("up", 2), ("down", -2)])
        tasks = [{"model_spec": spec, "method_name": f"tensorflow/serving/{key}"} for key, spec in specs.items()]
        results = stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples)).results
        self.assertEqual((results[0].regression_result, results[1].classification_result), (regression, classes))

    def test_triton_clients(self):
        for module, port in (tritonclient.http, self.server.rest_port), (tritonclient.grpc, self.server.grpc_port):
            with self.subTest(module.__name__), module.InferenceServerClient(f"127.0.0.1:{port}") as client:
                self.assertTrue(client.is_server_live() and client.is_server_ready() and client.is_model_ready("m", "1"))
                self.assertFalse(client.is_model_ready("m", "2"))
                as_json = {"as_json": True} if module is tritonclient.grpc else {}
                self.assertEqual(client.get_server_metadata(**as_json)["name"], "runnel-server")
                (x,) = client.get_model_metadata("m", **as_json)["inputs"]
                self.assertEqual((x["name"], x["datatype"], [int(size) for size in x["shape"]]), ("x", "FP32", [-1, 2]))

                word = module.InferInput("word", [2], "BYTES").set_data_from_numpy(np.array([b"a", b"\xff\0"], object))
                count = module.InferInput("count", [2], "INT8").set_data_from_numpy(np.int8([1, 2]))
                result = client.infer("m", [word, count], parameters={"signature_name": "mixed"})
                self.assertEqual(result.as_numpy("upper").tolist(), [b"A", b"\xff\0"])
                self.assertEqual((result.as_numpy("half").tolist(), result.as_numpy("odd").tolist()), ([0.5, 1], [True, False]))
                with self.assertRaisesRegex(InferenceServerException, r"expects \[\?,2\]"):
                    client.infer("m", [module.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([1]))])

    def test_open_inference_in_json(self):
        x = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [0, 2, 4, 6]}
        y = {"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]}
        answer = self.server.rest("/v2/models/m/infer", {"id": '"7', "inputs": [x]})
        self.assertEqual(answer, (200, {"model_name": "m", "model_version": "1", "id": '"7', "outputs": [y]}))
        self.assert_refused(self.server.rest("/v2/models/m/infer", {"inputs": [x | {"shape": [1 << 40, 2]}]}), 400, "does not make")
        self.assert_refused(self.server.rest("/v2/models/m/infer", {"inputs": [x, x]}), 400, "twice")

    def test_metrics(self):
        self.server.rest(PREDICT, ZEROS)
        self.server.rest("/v1/models/stranger:predict", ZEROS)
        text = self.server.rest("/monitoring/prometheus/metrics")[1]
        self.assertRegex(text, r':tensorflow:serving:request_count{model_name="m",status="OK"} [1-9]')
        self.assertRegex(text, r'request_latency_bucket{model_name="m",API="Predict",entrypoint="REST",le="\+Inf"} [1-9]')
        self.assertNotIn("stranger", text)

    def test_a_model_reads_only_its_folder_and_writes_nothing(self):
        own = MODELS[1] / "note.txt"
        own.write_text("mine")
        self.assertEqual(self.server.rest(PREDICT, {"signature_name": "read", "inputs": str(own)}), (200, {"outputs": "mine"}))
        for signature, path in ("read", "log"), ("read", written("secret")), ("write", "new"), ("write", str(own)):
            self.assertEqual(self.server.rest(PREDICT, {"signature_name": signature, "inputs": path})[0], 403, path)
        self.assertEqual(own.read_text(), "mine")

    def test_it_listens_on_localhost_alone(self):
        # All of 127.0.0.0/8 is loopback, and reaches a socket that is bound to every interface.
        for port in self.server.rest_port, self.server.grpc_port:
            self.assertEqual((accepts(port), accepts(port, "127.0.0.2")), (True, False))


class Versions(Case):
    def offset(self, server, choice=""):
        status, answer = server.rest(f"/v1/models/m{choice}:predict", ZEROS)
        return answer["predictions"][0][0] if status == 200 else None

    def states(self, server):
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
        return {
            each.version: (each.State.Name(each.state), each.status.error_code != 0)
            for each in server.models.GetModelStatus(request).model_version_status
        }

    def reload(self, server, text):
        request = model_management_pb2.ReloadConfigRequest()
        text_format.Parse(text, request.config)
        server.models.HandleReloadConfigRequest(request)

    def test_a_half_copied_version_takes_over_only_when_whole(self):
        base = versions()
        with Server("--model_name=m", f"--model_base_path={base}") as server:
            self.assertEqual(server.rest("/v2/health/ready")[0], 503)
            shutil.copytree(MODELS[1], base / "1")
            until(lambda: server.rest("/v2/health/ready")[0] == 200)
            half = shutil.copytree(MODELS[2], versions() / "2")
            (half / "variables/variables.data-00000-of-00001").write_bytes(b"")
            half.rename(base / "2")
            until(lambda: self.states(server).get(2) == ("END", True))
            self.assertEqual(self.offset(server), 1)
            shutil.copytree(MODELS[2], base / "2", dirs_exist_ok=True)
            until(lambda: self.offset(server) == 2)
            self.assertEqual(self.states(server), {1: ("END", False), 2: ("AVAILABLE", False)})
            shutil.rmtree(base / "2")
            until(lambda: self.offset(server) == 1)

    def test_policies_and_labels(self):
        base = versions(1, 2, 3)
        path = written("\ufeff" + config(base, "model_version_policy { latest { num_versions: 2 } }"))
        with Server(f"--model_config_file={path}", "--model_config_file_poll_wait_seconds=1") as server:
            self.assertEqual([self.offset(server, f"/versions/{number}") for number in (1, 2, 3)], [None, 2, 3])
            pathlib.Path(path).write_text(config(base, specific(1, 3) + 'version_labels { key: "stable" value: 1 }'))
            until(lambda: self.offset(server, "/labels/stable") == 1)
            self.assertEqual([self.offset(server, f"/versions/{number}") for number in (1, 2, 3)], [1, None, 3])
            moved = config(base, specific(3) + 'version_labels { key: "stable" value: 2 }')
            self.assert_fails("FAILED_PRECONDITION", "stable", self.reload, server, moved)
            self.assert_fails("NOT_FOUND", "no version 9", self.reload, server, config(base, specific(9)))
            self.assertEqual(self.offset(server), 3)

    def test_a_client_may_name_only_allowed_folders(self):
        own, allowed, other = versions(1), versions(2), versions(3)
        (allowed / "link").symlink_to(other)
        with Server("--model_name=m", f"--model_base_path={own}", f"--allowed_model_paths={allowed}") as server:
            for path in other, allowed / "link", allowed / ".." / other.name, f"{allowed}2":
                self.assert_fails("PERMISSION_DENIED", "allowed_model_paths", self.reload, server, config(path))
            self.reload(server, config(allowed))
            self.assertEqual(self.offset(server), 2)

    def test_reloads_under_load_fail_nothing(self):
        base, done = versions(1, 2), threading.Event()

        def ask(server):
            seen = set()
            while not done.is_set():
                response = server.predictions.Predict(predict_request(x=np.zeros([1, 2], np.float32)))
                seen.add((response.model_spec.version.value, *response.outputs["y"].float_val))
            return seen

        with Server("--model_name=m", f"--model_base_path={base}") as server, concurrent.futures.ThreadPoolExecutor() as pool:
            clients = [pool.submit(ask, server) for _ in range(2)]
            try:
                for turn in range(6):
                    self.reload(server, config(base, specific(turn % 2 + 1)))
                    self.assertEqual(self.offset(server), turn % 2 + 1)
            finally:
                done.set()
            self.assertLessEqual(set.union(*(client.result() for client in clients)), {(1, 1, 1), (2, 2, 2)})

    def test_warm_up_files(self):
        base = versions(1, 2)
        for number, signature in (1, "count"), (2, "none"):
            (base / f"{number}/assets.extra").mkdir()
            with tf.io.TFRecordWriter(str(base / f"{number}/assets.extra/tf_serving_warmup_requests")) as file:
                file.write(
                    prediction_log_pb2.PredictionLog(predict_log={"request": predict_request(signature, x=[0.0])}).SerializeToString()
                )
        with Server("--model_name=m", f"--model_base_path={base}") as server:
            self.assertEqual(self.states(server), {1: ("AVAILABLE", False), 2: ("END", True)})
            self.assertEqual(server.rest(PREDICT, {"signature_name": "count", "inputs": [0]}), (200, {"outputs": [2]}))


class Limits(Case):
    def occupy(self, server):
        """Starts a run that never ends, and returns once other requests have to wait for it."""
        endless = server.send(PREDICT, batch_body(9))

        def must_wait():
            try:
                server.predictions.Predict(predict_request("batch", index=[0]), 0.5)
            except grpc.RpcError:
                return True
            return False

        until(must_wait)
        time.sleep(2)  # The server sees the probe's deadline later than its client does, and until then it holds a place.
        return endless

    def queue(self, server, bodies):
        """Sends one more than the queue holds, and returns the connections that were not refused."""
        waiting = [server.send(PREDICT, body) for body in bodies]
        (refused,) = until(lambda: select.select([each.sock for each in waiting], [], [], 0)[0])
        index = [each.sock for each in waiting].index(refused)
        self.assert_refused(receive(waiting.pop(index)), 429, "already waiting")
        return waiting, bodies[:index] + bodies[index + 1 :]

    def test_batches(self):
        with Server(*PLAIN, "--enable_batching", "--max_queued_requests=3", "--rest_api_timeout_in_ms=600000") as server:
            self.assertEqual(server.rest(PREDICT, batch_body(1))[1]["outputs"], {"index": [1], "rows": [1]})
            counting = {"signature_name": "count", "inputs": [0]}
            for bodies in [batch_body(i, i) for i in range(4)], [batch_body(i) for i in (0, 10, 1, 10)], [counting] * 4:
                endless = self.occupy(server)
                waiting, bodies = self.queue(server, bodies)
                endless.close()
                answers = [receive(each) for each in waiting]
                if bodies[0] is counting:
                    self.assertCountEqual([answer["outputs"] for _, answer in answers], [[1], [2], [3]])
                    continue
                for (status, answer), index in zip(answers, [body["inputs"] for body in bodies], strict=True):
                    expected = {"index": index, "rows": [6, 6] if len(index) == 2 else [1]}
                    self.assertEqual((status, answer.get("outputs")), (400, None) if index == [10] else (200, expected))

    def test_allowed_batch_sizes(self):
        with Server(*PLAIN, "--enable_batching", "--batching_parameters_file=" + written("allowed_batch_sizes: [2, 4]")) as server:
            self.assertEqual(server.rest(PREDICT, batch_body(1, 2, 3))[1]["outputs"], {"index": [1, 2, 3], "rows": [4] * 3})
            self.assertEqual(server.rest(PREDICT, batch_body(*range(5)))[1]["outputs"]["rows"], [5] * 5)

    def test_deadlines_and_cancellation_free_the_model(self):
        with Server(*PLAIN, "--enable_batching", "--rest_api_timeout_in_ms=300") as server:
            predict, endless = server.predictions.Predict, predict_request("batch", index=[9])
            self.assertEqual(server.rest(PREDICT, batch_body(9))[0], 504)
            self.assert_fails("DEADLINE_EXCEEDED", "", predict, endless, 0.3)
            future = predict.future(endless)
            until(lambda: server.rest(PREDICT, batch_body(0))[0] == 504)
            future.cancel()
            self.assertEqual(predict(predict_request("batch", index=[5]), 120).outputs["index"].int_val, [5])

    def test_sizes_connections_and_idle_time(self):
        with Server(*PLAIN, "--max_request_bytes=100000", "--max_connections=4", "--idle_timeout_in_ms=2000") as server:
            large = b" " * 5_000_000
            for body, headers in (large, {}), (iter([large]), {}), (gzip.compress(large), {"Content-Encoding": "gzip"}):
                self.assert_refused(server.rest(PREDICT, body, headers), 413, "max_request_bytes")
            self.assert_fails("RESOURCE_EXHAUSTED", "", server.predictions.Predict, predict_request(x=np.ones([50000, 2], np.float32)))
            idle = [socket.create_connection(("127.0.0.1", server.rest_port), 120) for _ in range(5)]
            idle[0].sendall(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            self.assertIn(b"HTTP/1.1 429", [each.recv(12) for each in idle])
            for each in idle:
                each.close()

            def is_served():
                try:
                    return server.rest(PREDICT, ZEROS)[0] == 200
                except ConnectionError:  # A refusal may close the connection before the body is sent.
                    return False

            until(is_served)

    def test_sigterm_lets_requests_finish(self):
        with Server(*PLAIN, "--enable_batching", "--max_queued_requests=1") as server:
            endless = self.occupy(server)
            (waiting,), _ = self.queue(server, [batch_body(4)] * 2)
            server.process.terminate()
            until(lambda: not accepts(server.rest_port))
            endless.close()
            self.assertEqual(receive(waiting)[1]["outputs"]["index"], [4])
            server.process.wait(120)


class Flags(Case):
    def test_refusals(self):
        broken = versions(1)
        (broken / "1/saved_model.pb").write_bytes(b"\xff")
        for flags, words in [
            ([], "--model_base_path"),
            ([*PLAIN, "--use_alts_credentials"], "not implemented"),
            ([*PLAIN, "--host=127.0.0.2", "--ssl_config_file=" + written("")], "gRPC alone"),
            ([*PLAIN, "--modle_name=m"], "modle_name"),
            ([f"--model_base_path={broken}"], "saved_model.pb"),
            (["--model_config_file=" + written("nonsense")], "Error parsing text-format tensorflow.serving.ModelServerConfig: 1:"),
        ]:
            server = Server(*flags, wait=False)
            self.assertEqual(server.process.wait(120), 1, flags)
            self.assertIn(words, server.log())

    def test_a_taken_port_is_an_error(self):
        with Server(*PLAIN) as first:
            for flag in f"--port={first.grpc_port}", f"--rest_api_port={first.rest_port}":
                second = Server(*PLAIN, flag, wait=False)
                self.assertEqual(second.process.wait(120), 1)
                self.assertIn("cannot listen", second.log())

    def test_optional_behaviour(self):
        flags = ["--enable_serialization_as_tensor_content", "--enable_signature_method_name_check=true", "--rest_api_enable_cors_support"]
        with Server(*PLAIN, *flags, "--num_load_threads=4", "--model_config_file=") as server:
            self.assertIn("--num_load_threads has no meaning here", server.log())
            self.assertEqual(
                server.predictions.Predict(predict_request(x=[[0.0, 2.0]])).outputs["y"].tensor_content, np.float32([1, 2]).tobytes()
            )
            self.assert_refused(server.rest("/v1/models/m:regress", {"signature_name": "regress", "examples": [{}]}), 400, "method")
            with contextlib.closing(server.send("/v1/models/m")) as connection:
                self.assertEqual(connection.getresponse().headers["Access-Control-Allow-Origin"], "*")

    def test_tls(self):
        key, certificate = FOLDER / "key.pem", FOLDER / "certificate.pem"
        command = [*"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost".split(), "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        pem = json.dumps(certificate.read_text())
        ssl = written(f"server_key: {json.dumps(key.read_text())} server_cert: {pem} custom_ca: {pem} client_verify: true")
        with Server(*PLAIN, f"--ssl_config_file={ssl}") as server:

            def predict(*identity):
                credentials = grpc.ssl_channel_credentials(certificate.read_bytes(), *identity)
                with grpc.secure_channel(f"localhost:{server.grpc_port}", credentials) as channel:
                    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(predict_request(x=[[0.0, 2.0]]))

            self.assertEqual(predict(key.read_bytes(), certificate.read_bytes()).outputs["y"].float_val, [1, 2])
            self.assert_fails("UNAVAILABLE", "", predict)
            self.assert_fails("UNAVAILABLE", "", server.predictions.Predict, predict_request())


if __name__ == "__main__":
    unittest.main()
