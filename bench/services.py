#!/usr/bin/env python3
"""Races two real models as services run them, from the folder that scripts/pretrained fills. See README.md."""

import argparse
import concurrent.futures
import itertools
import json
import os
import pathlib
import shlex
import sys
import time
import urllib.request
from collections.abc import Callable
from typing import Any

import numpy as np
import peers
from race import Disqualified, Entry, execute, report, require_close

Feeds = dict[str, np.ndarray]

ONNX_FORM = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
# Batch and length. Both change at every call, and all rows but the first are padded.
SHAPES = [(1, 8), (4, 24), (1, 256), (2, 48), (1, 12), (8, 16), (1, 128), (3, 64), (1, 32), (2, 192), (1, 17), (4, 96)]
NEW_TOKENS = 24
GPT2_WEIGHT_BYTES = 81_912_576 * 4


def write_minilm_calls(folder: pathlib.Path) -> None:
    rng = np.random.default_rng(0)
    for index, (batch, length) in enumerate(SHAPES):
        lengths = np.append(length, rng.integers(length // 2, length, size=batch - 1))
        mask = (np.arange(length) < lengths[:, None]).astype(np.int32)
        ids = rng.integers(1000, 30000, size=mask.shape, dtype=np.int32) * mask
        np.savez(folder / f"call{index:02}.npz", input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))


def tensorflow_model(threads: int) -> Callable[[Feeds], np.ndarray]:
    tf = peers.import_tensorflow(threads)
    model = tf.saved_model.load("../model")
    serve = model.signatures["serving_default"]
    return lambda feeds: (model, *serve(**{name: tf.constant(value) for name, value in feeds.items()}).values())[1].numpy()


def onnxruntime_model(threads: int) -> Callable[[Feeds], np.ndarray]:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])

    def embed(feeds: Feeds) -> np.ndarray:
        (states,) = session.run(None, {name: value.astype(np.int64) for name, value in feeds.items()})
        total = (feeds["attention_mask"][:, None, :].astype(np.float32) @ states)[:, 0]
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return embed


def measure_peer(peer: str, threads: int, callers: int, seconds: float) -> dict[str, float]:
    """Runs in a process of its own, in the folder of the calls."""
    calls = [dict(np.load(path)) for path in sorted(pathlib.Path().glob("call*.npz"))]
    load_seconds, model = peers.timed(lambda: {"tensorflow": tensorflow_model, "onnxruntime": onnxruntime_model}[peer](threads))
    first_run_seconds, _ = peers.timed(lambda: model(calls[0]))
    np.save(f"{peer}.npy", np.concatenate([model(call) for call in calls]))
    turns, start = itertools.cycle(calls), time.perf_counter()

    def keep_calling(_: int) -> int:
        runs = 0
        while time.perf_counter() < start + seconds:
            model(next(turns))
            runs += 1
        return runs

    with concurrent.futures.ThreadPoolExecutor(callers) as pool:
        runs = sum(pool.map(keep_calling, range(callers)))
    return {"load_seconds": load_seconds, "first_run_seconds": first_run_seconds, "runs_per_second": runs / (time.perf_counter() - start)}


def time_runner(runner: str, folder: pathlib.Path, callers: int, options: argparse.Namespace) -> dict[str, float]:
    if runner == "runnel":
        common = ["../model", "--json", "--threads", options.threads, *shlex.split(options.extra)]
        feeds = [[f"--feed={name}=@{path.name}" for name in np.load(path)] for path in sorted(folder.glob("call*.npz"))]
        lines = [json.loads(execute([options.runnel, "run", *common, *call], folder)[0]) for call in feeds]
        outputs = [np.reshape(tensor["values"], tensor["shape"]) for line in lines for tensor in line["outputs"].values()]
        np.save(folder / "runnel.npy", np.concatenate(outputs))
        command = [options.runnel, "bench", *common, *itertools.chain(*feeds), f"--callers={callers}", f"--seconds={options.seconds}"]
    else:
        command = [sys.executable, os.path.abspath(__file__), "--peer", runner, options.threads, str(callers), options.seconds]
    output, peak = execute(command, folder)
    require_close(np.load(folder / f"{runner}.npy"), np.load(folder / "tensorflow.npy"), folder)
    line = json.loads(output)
    # The calls differ, so their mean stands in for the median.
    return {**line, "median_seconds": 1 / line["runs_per_second"], "peak_mb": peak}


def race(folder: pathlib.Path, runners: list[str], callers: int, options: argparse.Namespace) -> dict[str, Entry]:
    entries = {runner: Entry() for runner in runners}
    for _, (runner, entry) in itertools.product(range(options.rounds), entries.items()):
        try:
            entry.rounds.append(time_runner(runner, folder, callers, options))
        except Disqualified as why:
            entry.failure = str(why)
    return entries


def read_bandwidth(threads: int) -> float:
    """Bytes a second that the threads together read, at best, from a buffer as large as the weights."""
    parts = np.array_split(np.ones(GPT2_WEIGHT_BYTES // 4, np.float32), threads)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return GPT2_WEIGHT_BYTES / min(peers.timed(lambda: list(pool.map(np.max, parts)))[0] for _ in range(30))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pretrained", type=pathlib.Path, help="the folder that scripts/pretrained filled")
    parser.add_argument("--runnel", type=os.path.abspath, required=True, help="the binary")
    parser.add_argument("--extra", default="", metavar="FLAGS", help="added to each runnel command")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--seconds", default="4", help="for each runner in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="also write the results there")
    options = parser.parse_args()

    minilm, gpt2 = options.pretrained / "minilm/race", options.pretrained / "gpt2_generate/race"
    for folder in (minilm, gpt2):
        folder.mkdir(exist_ok=True)
    write_minilm_calls(minilm)
    if not (minilm / "model.onnx").exists():
        pathlib.Path(urllib.request.urlretrieve(ONNX_FORM, minilm / "download")[0]).rename(minilm / "model.onnx")
    prompt: dict[str, Any] = {path.stem: np.load(path) for path in gpt2.parent.glob("one/*.npy")}
    np.savez(gpt2 / "call.npz", **prompt)

    results = {}
    for name, folder, runners, callers in [
        ("minilm", minilm, ["tensorflow", "onnxruntime", "runnel"], 1),
        ("minilm_8_callers", minilm, ["tensorflow", "onnxruntime", "runnel"], 8),
        ("gpt2_generate", gpt2, ["tensorflow", "runnel"], 1),
    ]:
        entries = race(folder, runners, callers, options)
        report(name, entries)
        results[name] = {runner: entry.result() for runner, entry in entries.items()}
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if any("failure" in runners["runnel"] for runners in results.values()):
        return 1
    bandwidth, rate = read_bandwidth(int(options.threads)), NEW_TOKENS / results["gpt2_generate"]["runnel"]["seconds"]
    allowed = bandwidth / GPT2_WEIGHT_BYTES
    print(f"Runnel makes {rate:.0f} tokens a second, {rate / allowed:.0%} of the {allowed:.0f} that {bandwidth / 1e9:.0f} GB/s allows")
    return 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        print(json.dumps(measure_peer(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))))
    else:
        sys.exit(main())
