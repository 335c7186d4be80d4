#!/usr/bin/env python3
"""Races Runnel's precisions and the peers' int8 forms on what precision_models.py wrote: precision.py BUILD DIR [NAME...]

RUNNERS=float32,int8 chooses among them. Errors are against Runnel's float32, over all samples. The peers' quantisers
that calibrate see the first 32 of those same samples.
"""

import json
import math
import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import peers

PRECISIONS = ["float32", "bf16", "int8", "int4"]
THREADS, SECONDS, ROUNDS, CALIBRATION = 2, 0.4, 16, 32


def calibration() -> list[np.ndarray]:
    return list(np.load("samples/all.npy")[:CALIBRATION])


def is_picture() -> bool:
    return peers.only_input().ndim == 4


# Each quantiser is used as its manual advises for the kind of model, and overwrites the peer's float32 file.
def onnxruntime() -> None:
    import onnxruntime.quantization as q

    peers.convert("onnxruntime")
    path = "peers/model.onnx"
    if not is_picture():
        return q.quantize_dynamic(path, path, per_channel=True)

    class Reader(q.CalibrationDataReader):
        feeds = ({"x": sample} for sample in calibration())

        def get_next(self) -> Any:
            return next(self.feeds, None)

    q.quant_pre_process(path, path, skip_symbolic_shape=True)
    q.quantize_static(path, path, Reader(), per_channel=True, activation_type=q.QuantType.QUInt8)


def openvino() -> None:
    import nncf
    import openvino as ov

    kind = None if is_picture() else nncf.ModelType.TRANSFORMER
    model = nncf.quantize(ov.Core().read_model("model"), nncf.Dataset(calibration()), model_type=kind, subset_size=CALIBRATION)
    ov.save_model(model, "peers/model.xml", compress_to_fp16=False)


def litert() -> None:
    lite = peers.import_tensorflow(0).lite
    converter = lite.TFLiteConverter.from_saved_model("model")
    converter.optimizations = [lite.Optimize.DEFAULT]
    if is_picture():
        converter.representative_dataset = lambda: ([sample] for sample in calibration())
    pathlib.Path("peers/model.tflite").write_bytes(converter.convert())


QUANTISERS: dict[str, Callable[[], None]] = {quantise.__name__: quantise for quantise in (onnxruntime, openvino, litert)}


def load(runner: str) -> peers.Call:
    if runner in QUANTISERS:
        return peers.PEERS[runner](THREADS)()
    import runnel

    options: Any = {"threads": THREADS, "precision": runner}
    serve, x = runnel.load("model", options=runnel.Options(**options)).signatures["serving_default"], peers.only_input()
    return lambda: serve(x=x)["y"]


def measure(runner: str) -> None:
    """Prints the median time. The first round also saves the output for each sample."""
    call, times, outputs = load(runner), list[float](), []
    if not os.path.exists(f"peers/{runner}.npy"):
        for sample in np.load("samples/all.npy"):
            peers.only_input()[...] = sample
            outputs.append(np.array(call())[0])
        np.save(f"peers/{runner}.npy", outputs)
    deadline = time.perf_counter() + SECONDS
    while len(times) < 4 or time.perf_counter() < deadline:
        times.append(peers.timed(call)[0])
    print(json.dumps(statistics.median(times)))


def accuracy(folder: pathlib.Path, runner: str) -> str:
    got, want = (np.load(folder / f"peers/{name}.npy") for name in (runner, "float32"))
    if got.ndim == 1:
        return f"perplexity {math.exp(got.mean()):.2f}"
    if got.dtype.kind != "f":
        return f"{np.mean(got == want):.1%} of the tokens agree"
    cosines = (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)
    error, agreement = np.linalg.norm(got - want) / np.linalg.norm(want), np.mean(got.argmax(1) == want.argmax(1))
    return f"error {error:.2%}, least cosine {cosines.min():.4f}, {agreement:.1%} of the top classes agree"


def race(build: pathlib.Path, folder: pathlib.Path, runners: list[str]) -> None:
    def step(*arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, "PYTHONPATH": str(build / "python")}
        return subprocess.run([sys.executable, __file__, *arguments], cwd=folder, env=environment, capture_output=True, text=True)

    (folder / "peers").mkdir(exist_ok=True)
    times: dict[str, float] = {}
    print(folder.name)
    for runner in runners:
        if runner in PRECISIONS[1:]:
            (folder / f"peers/{runner}.npy").unlink(missing_ok=True)
        elif runner in QUANTISERS and not (folder / f"peers/{runner}.npy").exists() and (done := step("quantise", runner)).returncode:
            print(f"  {runner:12} fails: {done.stderr.strip().splitlines()[-1][:160]}")
            continue
        times[runner] = math.inf
    for runner in list(times) * ROUNDS:
        if (done := step("measure", runner)).returncode == 0:
            times[runner] = min(times[runner], json.loads(done.stdout))
    for runner, seconds in times.items():
        row = "fails" if seconds == math.inf else f"{seconds * 1e3:8.2f} ms  {times['float32'] / seconds:.2f}x  {accuracy(folder, runner)}"
        print(f"  {runner:12}{row}", flush=True)


def main() -> None:
    if sys.argv[1] == "quantise":
        return QUANTISERS[sys.argv[2]]()
    if sys.argv[1] == "measure":
        return measure(sys.argv[2])
    build, models = (pathlib.Path(argument).resolve() for argument in sys.argv[1:3])
    runners = os.environ.get("RUNNERS", ",".join([*PRECISIONS, *QUANTISERS])).split(",")
    for name in sys.argv[3:] or sorted(path.name for path in models.iterdir()):
        # The peers generate with exports and caches of their own, so this file is not their form of GPT-2.
        race(build, models / name, [runner for runner in runners if runner in PRECISIONS or not name.startswith("gpt2")])


if __name__ == "__main__":
    main()
