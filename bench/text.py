#!/usr/bin/env python3
"""Holds Runnel against TensorFlow Text on real vocabularies: the same ids and offsets, and the time. text.py RUNNEL DIR

The lines are seeded: words of multilingual BERT's vocabulary, mostly of one script each, with punctuation, numbers,
emoji, odd spaces and a few broken bytes. It needs the packages of scripts/pretrained_text.
"""

import argparse
import collections
import json
import os
import pathlib
import random
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras_hub
import numpy as np
import tensorflow as tf
import tensorflow_text as text
from huggingface_hub import hf_hub_download

THREADS, BATCH = 2, 5000
Tokenizer = tuple[Any, Callable[[tf.Tensor], Any]]  # What holds its resources, and the function.


def vocabulary(model: str) -> list[str]:
    return pathlib.Path(hf_hub_download(f"google-bert/{model}", "vocab.txt")).read_text(encoding="utf-8").split("\n")[:-1]


def make_lines(count: int) -> list[bytes]:
    rng, scripts = random.Random(0), collections.defaultdict(list)
    for word in vocabulary("bert-base-multilingual-cased"):
        scripts[unicodedata.name(word[-1], "").split(" ")[0]].append(word.removeprefix("##"))
    groups = [words for words in scripts.values() if len(words) > 100]
    gaps = [" "] * 40 + [""] * 6 + [", ", ". ", "'s ", "! ", " 2024 ", " 3.5% ", "\t", "  ", "\u00a0", "\u3000", " 🙂 ", "\u200b", "—"]
    lines = []
    for words in rng.choices(groups, [len(words) ** 0.5 for words in groups], k=count):
        line = "".join(rng.choice(words) + rng.choice(gaps) for _ in range(rng.randrange(30))).encode()
        cut = rng.randrange(len(line) + 1)
        lines.append(line[:cut] + bytes([rng.randrange(0x80, 0x100)]) + line[cut:] if rng.random() < 0.01 else line)
    return lines


def bert() -> Tokenizer:
    words = vocabulary("bert-base-uncased")
    table = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words))), 1)
    return table, text.BertTokenizer(table, lower_case=True).tokenize_with_offsets


def fast_bert() -> Tokenizer:
    tokenizer = text.FastBertTokenizer(vocabulary("bert-base-uncased"), lower_case_nfd_strip_accents=True)
    return None, tokenizer.tokenize_with_offsets


def gpt2() -> Tokenizer:
    """KerasHub's, which is built on TensorFlow Text, and gives no offsets."""
    files = (hf_hub_download("openai-community/gpt2", name) for name in ("vocab.json", "merges.txt"))
    tokenizer = keras_hub.tokenizers.BytePairTokenizer(*files)
    tf.function(tokenizer.tokenize)(tf.constant(["Tables are made on first use."]))
    trackable = tf.Module | tf.saved_model.experimental.TrackableResource
    return [held for held in vars(tokenizer).values() if isinstance(held, trackable)], tokenizer.tokenize


def t5() -> Tokenizer:
    tokenizer = text.SentencepieceTokenizer(pathlib.Path(hf_hub_download("google-t5/t5-small", "spiece.model")).read_bytes(), add_eos=True)
    return tokenizer, tokenizer.tokenize_with_offsets


def fast_t5() -> Tokenizer:
    return None, text.FastSentencepieceTokenizer(pathlib.Path(hf_hub_download("google-t5/t5-small", "spiece.model")).read_bytes()).tokenize


def compare(make: Callable[[], Tokenizer], lines: list[bytes], runnel: str, folder: pathlib.Path) -> bool:
    module = tf.Module()
    module.held, tokenize = make()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def serve(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(tokenize(text), expand_composites=True))}

    tf.saved_model.save(module, str(folder / "model"), serve)
    feeds = [tf.constant(lines[first : first + BATCH]) for first in range(0, len(lines), BATCH)]
    flags = [f"--feed=text=@{folder.parent}/lines_{i}.npy" for i in range(len(feeds))]
    args, agrees, times = [str(folder / "model"), "--threads", str(THREADS), "--json"], True, []
    first_pass = 0.0
    for feed, flag in zip(feeds, flags, strict=True):
        subprocess.run([runnel, "run", *args, flag, "--out", folder], check=True, stdout=subprocess.DEVNULL)
        start = time.perf_counter()
        expected = serve(feed)
        first_pass += time.perf_counter() - start
        agrees &= all(np.array_equal(np.load(folder / f"{key}.npy"), y.numpy()) for key, y in expected.items())
    for feed in feeds:
        start = time.perf_counter()
        serve(feed)
        times.append(time.perf_counter() - start)
    theirs = len(feeds) * float(np.median(times))
    # KerasHub's tokenizer remembers words, so Runnel too must get past its first pass.
    timed = subprocess.check_output([runnel, "bench", *args, *flags, "--seconds", str(5 + first_pass)])
    ours = len(feeds) * json.loads(timed)["median_seconds"]
    verdict = "equal" if agrees else "DIFFERENT"
    print(f"{folder.name:10} TensorFlow {theirs:.3f} s, Runnel {ours:.3f} s, {theirs / ours:.1f}x; {verdict}", flush=True)
    return agrees


def main() -> int:
    known = {make.__name__: make for make in (bert, fast_bert, gpt2, t5, fast_t5)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runnel")
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("names", nargs="*", default=list(known))
    parser.add_argument("--lines", type=int, default=100_000)
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    tf.config.threading.set_inter_op_parallelism_threads(THREADS)
    lines = make_lines(options.lines)
    options.folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(lines), BATCH):
        np.save(options.folder / f"lines_{first // BATCH}.npy", np.array(lines[first : first + BATCH]))
    return int(not all([compare(known[name], lines, options.runnel, options.folder / name) for name in options.names]))


if __name__ == "__main__":
    sys.exit(main())
