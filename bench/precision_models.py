#!/usr/bin/env python3
"""Exports pretrained models with real inputs, for precision.py: precision_models.py DIR [NAME...]

Each is DIR/NAME/model, with one input in x.npy as race.py expects, and many in samples/all.npy.
It needs the packages that tests/conformance/pretrained.py names, and Debian's fortunes-min for its text.
"""

import os
import pathlib
import sys
from collections.abc import Callable

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import skimage.data
import tensorflow as tf
import transformers as hf

TEXT = pathlib.Path("/usr/share/games/fortunes/literature")
LENGTH = 128
NEW_TOKENS = 32
CROPS = 300

Export = tuple[tf.Module, Callable[[tf.Tensor], tf.Tensor], np.ndarray]


def passages(source: str, length: int, count: int) -> np.ndarray:
    """Pieces of the text in a row, each of that many tokens with the model's special ones."""
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    ids = tokenizer(" ".join(TEXT.read_text().replace("\n%", "").split()), add_special_tokens=False, verbose=False)["input_ids"]
    step = length - tokenizer.num_special_tokens_to_add()
    return np.array([[tokenizer.build_inputs_with_special_tokens(ids[i * step : (i + 1) * step])] for i in range(count)], np.int32)


def encoder(source: str) -> Export:
    model = hf.TFAutoModel.from_pretrained(source)
    return model, lambda x: tf.reduce_mean(model(input_ids=x).last_hidden_state, axis=1), passages(source, LENGTH, 64)


def resnet() -> Export:
    model = hf.TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    prepare = hf.AutoImageProcessor.from_pretrained("microsoft/resnet-50", use_fast=False)
    photos = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket(), skimage.data.astronaut()]
    photos += [skimage.data.stereo_motorcycle()[0], np.stack([skimage.data.camera()] * 3, -1)]
    rng, crops = np.random.default_rng(0), []
    for index in range(CROPS):
        photo = photos[index % len(photos)]
        side = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        crops.append(prepare(photo[top : top + side, left : left + side], return_tensors="np")["pixel_values"])
    return model, lambda x: model(x).logits, np.array(crops)


def gpt2(generates: bool) -> Export:
    """Greedy generation, or else the mean loss of each next token, whose exponential is the perplexity."""
    source = "openai-community/gpt2"
    model = hf.TFAutoModelForCausalLM.from_pretrained(source)
    if generates:
        settings = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "pad_token_id": model.config.eos_token_id}
        return model, lambda x: model.generate(input_ids=x, attention_mask=tf.ones_like(x), **settings), passages(source, 8, 8)

    def loss(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(x[:, 1:], model(input_ids=x).logits[:, :-1]), axis=1)

    return model, loss, passages(source, 256, 16)


EXPORTS: dict[str, Callable[[], Export]] = {
    "minilm": lambda: encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "bert": lambda: encoder("google-bert/bert-base-uncased"),
    "resnet50": resnet,
    "gpt2_generate": lambda: gpt2(generates=True),
    "gpt2_loss": lambda: gpt2(generates=False),
}


def write(folder: pathlib.Path, export: Export) -> None:
    model, function, samples = export
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    np.save(folder / "x.npy", samples[0])
    np.save(folder / "samples/all.npy", samples)
    module = tf.Module()
    module.weights = list(model.variables)
    module.serve = tf.function(lambda x: {"y": function(x)}, input_signature=[tf.TensorSpec(samples[0].shape, samples.dtype, "x")])
    tf.saved_model.save(module, folder / "model", module.serve)


if __name__ == "__main__":
    for name in sys.argv[2:] or EXPORTS:
        write(pathlib.Path(sys.argv[1], name), EXPORTS[name]())
