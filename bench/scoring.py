#!/usr/bin/env python3
"""Times a CSV file through a small tabular model, beside pandas and TensorFlow: scoring.py RUNNEL DIR"""

import os
import pathlib
import sys
import time

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from race import execute

FEATURES = [f"f{i}" for i in range(8)]


def write_table(path: pathlib.Path, millions: int) -> None:
    values = np.random.default_rng(0).normal(size=(1_000_000, len(FEATURES))) * 100
    rows = pd.DataFrame(values, columns=FEATURES).to_csv(header=False, float_format="%.3f")
    with path.open("w") as file:
        file.writelines([",".join(["id", *FEATURES]) + "\n", *[rows] * millions])


def with_pandas(folder: pathlib.Path, table: str) -> tuple[float, float, np.ndarray]:
    """Seconds without writing, seconds with it, and the scores. Imports and loading the model are not timed."""
    model = tf.saved_model.load(str(folder / "model"))
    start = time.perf_counter()
    frame = pd.read_csv(folder / table, dtype=dict.fromkeys(FEATURES, np.float32))
    x = frame[FEATURES].to_numpy()
    scores = np.concatenate([model.serve(x[first : first + 16384]).numpy()[:, 0] for first in range(0, len(x), 16384)])
    scored = time.perf_counter()
    pd.DataFrame({"id": frame["id"], "score": scores}).to_csv(folder / "pandas.csv", index=False)
    return scored - start, time.perf_counter() - start, scores


def main(runnel: str, place: str) -> None:
    folder = pathlib.Path(place)
    folder.mkdir(exist_ok=True)
    layers = [keras.layers.Dense(32, "relu"), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
    keras.Sequential([keras.Input((len(FEATURES),), name="x"), *layers]).export(str(folder / "model"), verbose=False)
    for millions in (1, 10):
        table = f"{millions}.csv"
        if not (folder / table).exists():
            write_table(folder / table, millions)
        start = time.perf_counter()
        _, peak = execute([os.path.abspath(runnel), "run", "model", "--data", table, "--keep", "id", "--out", "runnel.csv"], folder)
        print(f"{millions} million rows: Runnel {time.perf_counter() - start:.2f} s, {peak:.0f} MB", flush=True)
    reading, whole, scores = with_pandas(folder, table)
    np.testing.assert_allclose(pd.read_csv(folder / "runnel.csv").iloc[:, 1], scores, rtol=1e-3, atol=1e-3)
    print(f"pandas and TensorFlow: {reading:.2f} s, and {whole:.2f} s with the scores written")


if __name__ == "__main__":
    main(*sys.argv[1:])
