#!/usr/bin/env python3
"""Times the models of conformance cases in Runnel and in TensorFlow, and fails if Runnel is slower on any.

    tests/sweep/keras_sweep.py DIR --realistic && tests/sweep/timing.py build/runnel DIR

TensorFlow runs with its graph optimiser and oneDNN, through a session's callable, which is its quickest way from Python.
"""

import argparse
import base64
import contextlib
import json
import lzma
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "conformance"))

import reference
from reference import tf, v1


def timed_cases(paths, pattern):
    """Those that run a model once, without an error; each with the folder that its links start from."""
    for path in paths:
        for file in sorted(path.glob("*.jsonl.xz")) if path.is_dir() else [path]:
            for case in map(json.loads, lzma.decompress(file.read_bytes()).splitlines()):
                is_one_run = case["args"][0] == "run" and not {"--steps", "--init", "--target"} & set(case["args"])
                if is_one_run and "error" not in case["expect"][-1] and re.search(pattern, case["name"]):
                    yield case, file.resolve().parent


def time_tensorflow(args, options):
    config = v1.ConfigProto(allow_soft_placement=True, intra_op_parallelism_threads=options.threads)
    config.inter_op_parallelism_threads = options.threads
    parsed = reference.parse(args)
    session, inputs, outputs = reference.open_model(parsed, v1.Session(graph=tf.Graph(), config=config))
    with session:
        feeds = reference.read_feeds(session, inputs, parsed)
        call = session.make_callable([reference.find_tensor(session, outputs, name) for name in parsed.fetch or outputs], list(feeds))
        call(*feeds.values())
        times = []
        while sum(times) < options.seconds or len(times) < 3:
            start = time.perf_counter()
            call(*feeds.values())
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_runnel(args, options):
    command = [options.runnel, "bench", *args[1:], "--json", "--seconds", str(options.seconds), "--threads", str(options.threads)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["median_seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runnel", type=os.path.abspath)
    parser.add_argument("cases", nargs="+", type=pathlib.Path, help="case files or folders")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.2)
    options = parser.parse_args()
    leads = {}
    for case, home in timed_cases(options.cases, options.k):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for name, content in case.get("files", {}).items():
                pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
                pathlib.Path(name).write_bytes(base64.b64decode(content))
            for name, target in case.get("links", {}).items():
                os.symlink(home / target, name)
            ours = time_runnel(case["args"], options)
            try:
                theirs = time_tensorflow(case["args"], options)
            except tf.errors.OpError as error:
                print(f"{case['name']:56} TensorFlow fails: {error.message[:60]!r}", flush=True)
                continue
        leads[case["name"]] = theirs / ours
        print(f"{case['name']:56}{theirs * 1e3:10.3f} ms{ours * 1e3:10.3f} ms{theirs / ours:8.2f}x", flush=True)
    slower = [name for name, lead in leads.items() if lead < 1]
    print(f"{len(leads)} models: geometric mean {statistics.geometric_mean(leads.values()):.2f}x, worst {min(leads.values()):.2f}x")
    print(f"slower than TensorFlow: {', '.join(slower) or 'none'}")
    return int(bool(slower))


if __name__ == "__main__":
    sys.exit(main())
