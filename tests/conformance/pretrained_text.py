#!/usr/bin/env python3
"""Exports pretrained KerasHub models with their tokenizers, and conformance cases for them: pretrained_text.py DIR

Each is a SavedModel at DIR/NAME that takes a vector of strings, `text`. scripts/pretrained_text has the packages.
"""

import json
import lzma
import pathlib
import sys

from reference import encode, np, tf  # isort: skip

import huggingface_hub
import keras
import keras_hub
import safetensors.numpy

models = keras_hub.models


def classifier():
    """DistilBERT's sentiment: the chances that a text is negative and positive."""
    source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = models.DistilBertTextClassifier.from_preset(f"hf://{source}", num_classes=2, activation="softmax")
    model.preprocessor.sequence_length = 64
    # KerasHub converts only the backbone's weights.
    weights = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    for layer, name in ((model.pooled_dense, "pre_classifier"), (model.output_dense, "classifier")):
        layer.set_weights([weights[f"{name}.weight"].T, weights[f"{name}.bias"]])
    texts = ["A warm, funny and moving film.", "Two hours that I will never get back — quelle horreur!"]
    return model, lambda text: {"chances": model(model.preprocessor(text))}, texts


def generator():
    """DistilGPT-2 goes on from each text, greedily, to 32 tokens."""
    model = models.GPT2CausalLM.from_preset("hf://distilbert/distilgpt2")
    model.compile(sampler="greedy")
    tokenizer = model.preprocessor.tokenizer

    def serve(text):
        prompts = model.preprocessor.generate_preprocess(text, sequence_length=32)
        tokens = model.generate_step(prompts, stop_token_ids=(tokenizer.end_token_id,))
        # KerasHub's generate_postprocess cannot be traced.
        kept = tokens["padding_mask"] & (tokens["token_ids"] != tokenizer.end_token_id)
        return {"text": tokenizer.detokenize(tf.ragged.boolean_mask(tokens["token_ids"], kept))}

    return model, serve, ["The scientists discovered that", "In Zürich, the café's owner said"]


def embedder():
    """MiniLM's sentence embeddings: the mean over the unpadded tokens, at unit length."""
    source = "hf://sentence-transformers/all-MiniLM-L6-v2"
    model = models.BertBackbone.from_preset(source)
    model.preprocessor = models.BertTextClassifierPreprocessor.from_preset(source, sequence_length=128)

    def serve(text):
        tokens = model.preprocessor(text)
        total = tf.reduce_sum(model(tokens)["sequence_output"] * tf.cast(tokens["padding_mask"], tf.float32)[..., None], axis=1)
        return {"embedding": tf.math.l2_normalize(total, axis=1)}

    return model, serve, ["How do I reset my password?", "The parcel left Zürich on Tuesday: €249.90, 東京."]


def write(build, folder):
    model, serve, texts = build()
    tf.function(serve)(tf.constant(texts))  # Some tables are made when first traced.
    archive = keras.export.ExportArchive()
    archive.track(model)
    endpoint = archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None], tf.string, "text")])
    archive.write_out(str(folder), verbose=False)
    expect = [{"outputs": {key: encode(np.asarray(y.numpy())) for key, y in endpoint(tf.constant(texts)).items()}}]
    args = ["run", "model", "--feed", f"text={json.dumps(texts)}"]
    case = {"name": f"pretrained/{folder.name}", "args": args, "links": {"model": folder.name}, "expect": expect, "tolerance": 1e-3}
    folder.with_suffix(".jsonl.xz").write_bytes(lzma.compress(json.dumps(case).encode() + b"\n"))


if __name__ == "__main__":
    for each in (classifier, generator, embedder):
        if not (path := pathlib.Path(sys.argv[1], each.__name__)).with_suffix(".jsonl.xz").exists():
            write(each, path)
