#!/usr/bin/env python3
"""Exports tiny Hugging Face architectures with random weights, as conformance cases with TensorFlow's answers.

    PRETRAINED/venv/bin/python tests/sweep/transformers_sweep.py DIR && tests/conformance/check build/runnel DIR

It needs the environment that `scripts/pretrained PRETRAINED` makes, and downloads nothing. A model that DIR already holds is kept.
"""

import dataclasses
import functools
import sys

from sweep import REALISTIC, Sweep, np, tf  # isort: skip

import tf_keras
import transformers as hf

rng = np.random.default_rng(0)
SPECIAL_TOKENS = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24, "initializer_range": 0.3}
TEXT = LAYERS | SPECIAL_TOKENS
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
SEQ2SEQ = SPECIAL_TOKENS | {"d_model": 16, "decoder_start_token_id": 1, "init_std": 0.3}
for side in ("encoder", "decoder"):
    SEQ2SEQ |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
T5 = SPECIAL_TOKENS | {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
GPT = SPECIAL_TOKENS | {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
WAVE = TEXT | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}
WAVE |= {"num_conv_pos_embedding_groups": 2}
STABLE_WAVE = WAVE | {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
WHISPER = SEQ2SEQ | {"num_mel_bins": 6, "max_source_positions": 10, "suppress_tokens": [5, 7], "begin_suppress_tokens": [2]}
RELATIVE = TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}

MASK = (np.arange(8) < np.array([[8], [5]])).astype(np.int32)
TOKENS = {"input_ids": rng.integers(3, 40, MASK.shape, np.int32) * MASK, "attention_mask": MASK}
SENTENCES = TOKENS | {"input_ids": np.where(np.arange(8) == MASK.sum(1, keepdims=True) - 1, np.int32(2), TOKENS["input_ids"])}
PROMPTS = {key: x[:, ::-1] for key, x in TOKENS.items()}
TARGETS = {"decoder_input_ids": rng.integers(3, 40, (2, 5), np.int32)}
SOUND = {"input_values": rng.standard_normal((2, 200), np.float32)}
PADDED_SOUND = SOUND | {"attention_mask": MASK.repeat(25, axis=1)}
SPECTRA = {"input_features": rng.standard_normal((2, 6, 20), np.float32)}
FRAMES = {"input_features": rng.standard_normal((2, 16, 6), np.float32), "attention_mask": MASK.repeat(2, axis=1)}
PIXELS = {"pixel_values": rng.standard_normal((2, 3, 32, 32), np.float32)}

GREEDY = {"do_sample": False}
BEAMS = {"num_beams": 3, "min_length": 3, "length_penalty": 2.0}
SAMPLING = {"do_sample": True, "top_k": 10, "top_p": 0.9, "temperature": 0.7, "repetition_penalty": 1.2, "seed": [1, 2]}


@dataclasses.dataclass
class Model:
    kind: str  # The class, without its "TF".
    settings: dict
    feeds: dict
    generation: dict | None = None  # The arguments of `generate`.
    fixed_sizes: bool = False  # For those that TensorFlow cannot trace with unknown sizes.


MODELS = {
    "albert": Model("AlbertForSequenceClassification", TEXT | {"embedding_size": 8}, TOKENS),
    "bert": Model("BertForTokenClassification", TEXT, TOKENS),
    "convbert": Model("ConvBertModel", TEXT | {"embedding_size": 16, "conv_kernel_size": 3}, TOKENS),
    "deberta": Model("DebertaModel", RELATIVE, TOKENS),
    "deberta-v2": Model("DebertaV2Model", RELATIVE | {"position_buckets": 4, "conv_kernel_size": 3}, TOKENS),
    "distilbert": Model("DistilBertForQuestionAnswering", TEXT | {"hidden_dim": 24}, TOKENS),
    "electra": Model("ElectraForPreTraining", TEXT | {"embedding_size": 8}, TOKENS),
    "funnel": Model("FunnelModel", SPECIAL_TOKENS | {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_inner": 24}, TOKENS, None, True),
    "longformer": Model("LongformerModel", TEXT | {"attention_window": 4}, TOKENS),
    "mobilebert": Model("MobileBertModel", TEXT | {"embedding_size": 8, "intra_bottleneck_size": 8}, TOKENS),
    "mpnet": Model("MPNetModel", TEXT, TOKENS),
    "roberta": Model("RobertaForMaskedLM", TEXT, TOKENS),
    "roformer": Model("RoFormerModel", TEXT, TOKENS),
    "xlm": Model("XLMModel", {"vocab_size": 40, "emb_dim": 16, "n_layers": 1, "n_heads": 2, "init_std": 0.3}, TOKENS),
    "xlnet": Model("XLNetModel", SPECIAL_TOKENS | {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 24}, TOKENS),
    "bart": Model("BartForSequenceClassification", SEQ2SEQ, SENTENCES),
    "mbart": Model("MBartForConditionalGeneration", SEQ2SEQ, SENTENCES),
    "t5": Model("T5ForConditionalGeneration", T5, TOKENS | TARGETS),
    "mistral": Model("MistralForCausalLM", TEXT | {"num_key_value_heads": 1}, TOKENS),
    "bart-greedy": Model("BartForConditionalGeneration", SEQ2SEQ, TOKENS, {"forced_bos_token_id": 4}),
    "bart-beams": Model("BartForConditionalGeneration", SEQ2SEQ, TOKENS, BEAMS),
    "gpt2-beams": Model("GPT2LMHeadModel", GPT, PROMPTS, BEAMS | {"num_return_sequences": 2, "early_stopping": True}),
    "gpt2-contrastive": Model("GPT2LMHeadModel", GPT, PROMPTS, {"penalty_alpha": 0.6, "top_k": 3}, True),
    "gpt2-sampling": Model("GPT2LMHeadModel", GPT, PROMPTS, SAMPLING, True),
    "gptj-greedy": Model("GPTJForCausalLM", GPT | {"rotary_dim": 4}, PROMPTS, {"bad_words_ids": [[3], [4, 5]]}, True),
    "marian-greedy": Model("MarianMTModel", SEQ2SEQ, TOKENS, GREEDY),
    "opt-greedy": Model("OPTForCausalLM", TEXT | {"ffn_dim": 24, "word_embed_proj_dim": 8, "init_std": 0.3}, PROMPTS, GREEDY),
    "t5-greedy": Model("T5ForConditionalGeneration", T5 | {"feed_forward_proj": "gated-gelu"}, TOKENS, GREEDY),
    "t5-beams": Model("T5ForConditionalGeneration", T5, TOKENS, BEAMS),
    "hubert": Model("HubertForCTC", STABLE_WAVE, PADDED_SOUND),
    "wav2vec2": Model("Wav2Vec2ForCTC", WAVE, SOUND),
    "wav2vec2-classifier": Model("Wav2Vec2ForSequenceClassification", WAVE | {"classifier_proj_size": 8}, PADDED_SOUND),
    "speech-to-text-greedy": Model(
        "Speech2TextForConditionalGeneration", SEQ2SEQ | {"input_feat_per_channel": 6, "conv_channels": 8}, FRAMES, GREEDY
    ),
    "whisper": Model("WhisperForConditionalGeneration", WHISPER, SPECTRA | TARGETS),
    "whisper-greedy": Model("WhisperForConditionalGeneration", WHISPER, SPECTRA, {"forced_decoder_ids": [[1, 9]]}),
    "whisper-beams": Model("WhisperForConditionalGeneration", WHISPER, SPECTRA, BEAMS),
    "clip": Model("CLIPModel", {"text_config": TEXT, "vision_config": VISION, "projection_dim": 8}, TOKENS | PIXELS),
    "convnext-v2": Model("ConvNextV2Model", {"num_stages": 2, "hidden_sizes": [4, 8], "depths": [1, 1]}, PIXELS),
    "swin": Model("SwinModel", {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}, PIXELS),
    "vit": Model("ViTForImageClassification", VISION, PIXELS),
}


# The sizes of a small model in use, by the names that the configurations have for them.
ENLARGED = dict.fromkeys(["hidden_size", "d_model", "n_embd", "emb_dim"], 256)
ENLARGED |= dict.fromkeys(["intermediate_size", "hidden_dim", "d_ff", "d_inner", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 1024)
ENLARGED |= {"initializer_range": 0.05, "init_std": 0.05, "d_kv": 64, "embedding_size": 256, "intra_bottleneck_size": 128}
ENLARGED |= {"image_size": 128, "embed_dim": 96, "hidden_sizes": [96, 192], "conv_dim": (128, 128), "conv_channels": 256}
ENLARGED |= {"attention_window": 32, "max_source_positions": 160}
# How many times longer each input becomes, along each axis.
STRETCHES = {"input_ids": (1, 8), "input_values": (1, 16), "pixel_values": (1, 1, 4, 4)}


def enlarged_settings(settings):
    return {key: enlarged_settings(value) if isinstance(value, dict) else ENLARGED.get(key, value) for key, value in settings.items()}


def enlarged(entry):
    feeds = dict(entry.feeds)
    for key, x in entry.feeds.items():
        if key == "input_features":
            feeds[key] = np.tile(x, (1, 1, 16) if x.shape[1] < x.shape[2] else (1, 16, 1))
        elif key == "attention_mask":
            feeds[key] = x.repeat(8 if "input_ids" in feeds else 16, axis=1)
        for axis, count in enumerate(STRETCHES.get(key, ())):
            feeds[key] = feeds[key].repeat(count, axis)
    return dataclasses.replace(entry, settings=enlarged_settings(entry.settings), feeds=feeds)


def export(entry, folder):
    model_class = getattr(hf, f"TF{entry.kind}")
    model = model_class(model_class.config_class(**entry.settings))
    model.build_in_name_scope()

    def declare(key, x):
        # The model fixes the sizes of images and spectra.
        shape = x.shape if entry.fixed_sizes else (None, None) if x.ndim == 2 else (None, *x.shape[1:])
        return tf.TensorSpec(shape, x.dtype, key)

    @tf.function(input_signature=[{key: declare(key, x) for key, x in entry.feeds.items()}])
    def serve(inputs):
        if entry.generation is None:
            return {key: y for key, y in model(**inputs).items() if isinstance(y, tf.Tensor)}
        return {"sequences": model.generate(**inputs, max_new_tokens=6, **entry.generation)}

    # Saving the Keras model itself would also trace each of its layers.
    module = tf.Module()
    module.weights = list(model.variables)
    tf.saved_model.save(module, folder, serve.get_concrete_function())
    return entry.feeds, {key: y.numpy() for key, y in serve(entry.feeds).items()}, 0


def main():
    sweep = Sweep(__doc__)
    tf_keras.utils.set_random_seed(0)
    for name, entry in MODELS.items():
        sweep.add("transformers", name, functools.partial(export, enlarged(entry) if REALISTIC else entry))
    return sweep.status


if __name__ == "__main__":
    sys.exit(main())
