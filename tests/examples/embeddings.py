#!/usr/bin/env python3
"""Holds examples/embed against Hugging Face's tokenizer and TensorFlow's answers: embeddings.py EMBED PRETRAINED"""

import json
import lzma
import pathlib
import subprocess
import sys


def main(embed, pretrained):
    folder = pathlib.Path(pretrained, "minilm")
    for line in lzma.decompress(folder.with_suffix(".jsonl.xz").read_bytes()).splitlines():
        case = json.loads(line)
        sentences = json.loads((folder / "sentences.json").read_text())[case["name"].split("/")[-1]]
        printed = subprocess.check_output([embed, folder / "model", folder / "vocab.txt", *sentences], text=True)
        expected = case["expect"][0]["outputs"]["embedding"]["values"]
        worst = max(abs(float(got) - want) for got, want in zip(printed.split(), expected, strict=True))
        assert worst < 1e-4, f"{case['name']}: an element is off by {worst}"
    print("examples/embed gives TensorFlow's embeddings")


if __name__ == "__main__":
    main(*sys.argv[1:])
