"""Writes a model and valid requests for the fuzz target, and runs the target on them: fuzz_seeds.py FOLDER"""

import gzip
import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
from running import SERVER, Saved, tf
from tensorflow_serving.apis import inference_pb2, predict_pb2
from tritonclient.grpc import service_pb2

DTYPES = {
    "FP16": np.float16,
    "FP32": np.float32,
    "FP64": np.float64,
    "INT8": np.int8,
    "INT64": np.int64,
    "UINT64": np.uint64,
    "BOOL": np.bool_,
}


def rest(target, body=None, encoding="", binary=b""):
    text = b"" if body is None else json.dumps(body).encode()
    head = f"r{'POST' if text else 'GET'}\n{target}\n{encoding}\n{len(text) if binary else ''}\n"
    return head.encode() + (gzip.compress(text) if encoding else text + binary)


def predict(signature, **inputs):
    tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    return b"p" + predict_pb2.PredictRequest(model_spec={"signature_name": signature}, inputs=tensors).SerializeToString()


def seeds():
    yield from (
        rest(target) for target in ("/v2", "/v2/health/ready", "/v2/models/m/versions/1", "/v1/models/%6d", "/v1/models/m/metadata")
    )
    yield rest("/v1/models/m/versions/1:predict", {"instances": [[1.5e-3, float("nan")], [-2, 3]]}, "gzip")
    yield rest(
        "/v1/models/m:predict", {"instances": [{"word": {"b64": "/w=="}, "count": 1}, {"word": "é", "count": 2}], "signature_name": "mixed"}
    )
    yield predict("mixed", word=["a"], count=np.int8([1]))
    features = {"feature": {name: {"float_list": {"value": [1]}} for name in "ab"}}
    for key in "classify", "regress":
        yield rest(f"/v1/models/m:{key}", {"signature_name": key, "context": {"a": 1.0, "c": ["x"], "d": [1]}, "examples": [{"b": [2.0]}]})
        tasks = [{"model_spec": {"signature_name": key}, "method_name": f"tensorflow/serving/{key}"}]
        yield (
            b"m"
            + inference_pb2.MultiInferenceRequest(
                tasks=tasks, input={"example_list": {"examples": [{"features": features}]}}
            ).SerializeToString()
        )
    for datatype, dtype in [*DTYPES.items(), ("BYTES", None)]:
        x = np.ones([2, 2], dtype) if dtype else np.array([["a", "b"]] * 2)
        raw = x.tobytes() if dtype else b"\1\0\0\0a" * 4
        facts, parameters = {"name": "x", "datatype": datatype, "shape": [2, 2]}, {"signature_name": datatype}
        yield from (predict(datatype, x=x), predict(datatype, x=x[:1, :1]))
        yield rest("/v1/models/m:predict", {"inputs": {"x": x.tolist()}, **parameters})
        yield rest("/v2/models/m/infer", {"id": "1", "parameters": parameters, "inputs": [facts | {"data": x.tolist()}]})
        inputs, outputs = [facts | {"parameters": {"binary_data_size": len(raw)}}], [{"name": "y", "parameters": {"binary_data": True}}]
        yield rest("/v2/models/m/infer", {"parameters": parameters, "inputs": inputs, "outputs": outputs}, binary=raw)
        parameters = {"signature_name": {"string_param": datatype}}
        yield b"i" + service_pb2.ModelInferRequest(parameters=parameters, inputs=[facts], raw_input_contents=[raw]).SerializeToString()
    typed = {"name": "x", "datatype": "FP32", "shape": [1, 2], "contents": {"fp32_contents": [1, 2]}}
    yield b"i" + service_pb2.ModelInferRequest(inputs=[typed]).SerializeToString()


def main():
    folder, model = pathlib.Path(sys.argv[1]), Saved(1)
    signatures = {name: getattr(model, name) for name in ("serving_default", "mixed", "regress", "classify")}
    for datatype, dtype in [*DTYPES.items(), ("BYTES", tf.string)]:
        signatures[datatype] = tf.function(lambda x: {"y": x}, input_signature=[tf.TensorSpec(None, dtype)])
    shutil.rmtree(folder / "model", ignore_errors=True)
    tf.saved_model.save(model, folder / "model", signatures)
    (folder / "inputs").mkdir(exist_ok=True)
    paths = []
    for index, seed in enumerate(seeds()):
        paths.append(folder / f"inputs/seed_{index}")
        paths[-1].write_bytes(seed)
    subprocess.run([SERVER, *paths], env=os.environ | {"FUZZED_MODEL": str(folder / "model")}, check=True)


if __name__ == "__main__":
    main()
