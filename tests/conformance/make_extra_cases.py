#!/usr/bin/env python3
"""Writes cases/extras.jsonl.xz: the forms of TensorFlow Text's ops, and of rarer ones, that tftext and addons lack.

The answers are TensorFlow's. Needs the tensorflow-cpu, tensorflow-text, sentencepiece and pillow packages.
"""
# Each function is used before its loop moves on.
# ruff: noqa: B023

import base64
import io
import json
import pathlib
import tempfile

import make_network_cases
import numpy as np
from make_network_cases import cases, floats, pixels, rng, write_suite
from reference import encode, tf  # isort: skip

import sentencepiece
import tensorflow_text as text
from google.protobuf import descriptor_pb2
from PIL import Image
from tensorflow.python.data.experimental.ops import map_defun
from tensorflow.python.ops import map_ops
from tensorflow_text.python.ops.whitespace_tokenizer import gen_whitespace_tokenizer

ops = tf.raw_ops
WORDS = "the a cat cats sat on mat mats unaffable café naïve Straße 東京 привет мир rain raining trains 12 345".split()
CORPUS = [" ".join(rng.choice(WORDS, 7)) for _ in range(200)]
TEXTS = np.array(
    [line.encode() for line in ("The cats  sat, unaffable!", "", "  café\u3000東京 Ωmega🙂 <sep>rain\t", "## ##s a##", "x" * 40 + " cat")]
    + [b"ca\xfft \xe6\x9d mat\xf0\x9f", b"a\0b c"],
    dtype=object,
)


def flat(*results):
    return tf.nest.flatten(results, expand_composites=True)


def case(name, function, *feeds, **options):
    """TensorFlow Text must know its inputs' ranks."""

    def ranked(*xs):
        return function(*(tf.ensure_shape(x, [None] * np.ndim(feed)) for x, feed in zip(xs, feeds, strict=True)))

    make_network_cases.case(name, ranked, *feeds, **options)


def saved_case(name, make, *feeds, compiled=False):
    """`make` gives the function, and what holds its tables. The model is saved, as resources and XLA need."""
    module = tf.Module()
    function, module.held = make()
    inner = tf.function(function, jit_compile=compiled, autograph=False)
    specs = [tf.TensorSpec([None] * x.ndim, tf.as_dtype(x.dtype), f"x{i}") for i, x in enumerate(feeds)]
    module.serve = tf.function(lambda *xs: {f"y{i}": y for i, y in enumerate(flat(inner(*xs)))}, input_signature=specs, autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, module.serve)
        files = {f"model/{path.relative_to(folder)}": path.read_bytes() for path in pathlib.Path(folder).rglob("*") if path.is_file()}
    graph = module.serve.get_concrete_function().graph.as_graph_def()
    used = {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}
    files |= {f"x{i}.json": json.dumps(encode(x)).encode() for i, x in enumerate(feeds)}
    args = ["run", "model", *(word for i in range(len(feeds)) for word in ("--feed", f"x{i}=@x{i}.json"))]
    expect = [{"outputs": {key: encode(np.asarray(y.numpy())) for key, y in module.serve(*feeds).items()}}]
    encoded = {key: base64.b64encode(value).decode() for key, value in files.items()}
    cases.append({"name": f"networks/{name}", "ops": sorted(used), "args": args, "files": encoded, "expect": expect})


def trained(**options):
    model = io.BytesIO()
    settings = {"vocab_size": 60, "hard_vocab_limit": False, "normalization_rule_name": "identity", "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=model, **settings)
    return model.getvalue()


def sentence_pieces():
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("54\t74\nE9\t65 301\n9\t20\n3A9\t\n")
        rules.flush()
        models = {
            "rules": trained(normalization_rule_tsv=rules.name, denormalization_rule_tsv=rules.name, user_defined_symbols="<sep>"),
            "bytes": trained(byte_fallback=True, vocab_size=320),
            "pairs": trained(model_type="bpe", byte_fallback=True, vocab_size=330, user_defined_symbols="<sep>"),
            "words": trained(model_type="word"),
            "characters": trained(model_type="char"),
            "suffix": trained(treat_whitespace_as_suffix=True, remove_extra_whitespaces=False),
        }
    for name, model in models.items():

        def both_ways(x):
            ids = text.SentencepieceTokenizer(model, add_bos=True, add_eos=name == "pairs", reverse=name == "words")
            pieces = text.SentencepieceTokenizer(model, out_type=tf.string)
            known = pieces.id_to_string(tf.range(pieces.vocab_size()))
            rows = ids.tokenize_with_offsets(x), pieces.tokenize(x)
            return flat(rows, ids.detokenize(rows[0][0]), pieces.detokenize(rows[1]), known, pieces.string_to_id(x))

        case(f"sentencepiece-{name}", both_ways, TEXTS)

    def fast(x):
        tokenizer = text.FastSentencepieceTokenizer(models["rules"], add_bos=True, add_eos=True, reverse=True)
        return flat(tokenizer.tokenize(x), tokenizer.detokenize(tf.ragged.constant([[4, 9, 20], [], [7]])))

    case("fast-sentencepiece", fast, TEXTS)
    ranked = {"nbest_size": 3, "return_nbest": True}
    case("sentencepiece-ranked", lambda x: flat(text.SentencepieceTokenizer(models["bytes"], **ranked).tokenize(x)), TEXTS[:2])
    # Every sample spells the same text, and a dropout of 1 leaves just one.
    for name, model, count in (("lattice", "bytes", -1), ("best", "bytes", 4), ("dropout", "pairs", -1)):

        def sampled(x):
            tokenizer = text.SentencepieceTokenizer(models[model], nbest_size=count, alpha=1.0)
            return flat(tokenizer.tokenize(x) if name == "dropout" else tokenizer.detokenize(tokenizer.tokenize(x)))

        case(f"sentencepiece-sampled-{name}", sampled, TEXTS)
    case("sentencepiece-error-id", lambda ids: text.SentencepieceTokenizer(models["words"]).detokenize(ids), np.int32([1, 999]))


def word_pieces():
    vocabulary = ["[UNK]", "un", "##aff", "##able", "cat", "##s", "a", "#", "###", "##a", "caf", "##é", "東", "sat", "!", "x", "##x"]
    for index, given in enumerate([{"split_unknown_characters": True}, {"unknown_token": None, "max_chars_per_token": 3}]):

        def make():
            table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(vocabulary, np.arange(len(vocabulary))), -1)
            tokenizer = text.WordpieceTokenizer(table, max_bytes_per_word=30, token_out_type=tf.string, **given)
            return lambda x: tokenizer.tokenize_with_offsets(tf.strings.split(x)), table

        saved_case(f"wordpiece-{index}", make, TEXTS)
    for whole in (False, True):
        given = {"max_bytes_per_word": 30, "token_out_type": tf.string, "no_pretokenization": whole}

        def fast(x):
            return flat(text.FastWordpieceTokenizer(vocabulary, **given).tokenize_with_offsets(tf.strings.split(x) if whole else x))

        case(f"fast-wordpiece-{'words' if whole else 'texts'}", fast, TEXTS)


def splitting():
    def by_code_points(x):
        letters = tf.strings.unicode_decode(x, "UTF-8")
        return flat(gen_whitespace_tokenizer.whitespace_tokenize_with_offsets(letters.values, letters.row_splits))

    case("whitespace-code-points", by_code_points, TEXTS)
    case("whitespace-wide", lambda x: flat(text.WhitespaceTokenizer().tokenize_with_offsets(x)), TEXTS)
    case("regex-split-groups", lambda x: flat(text.regex_split_with_offsets(x, r"(?<gap>\s+)|(^a)|[(?<t]", r"\s")), TEXTS)
    case("regex-named-group", lambda x: tf.strings.regex_replace(x, r"(?<first>c)\(?<?a", r"\1-"), TEXTS)
    starts, ends = [[0, 2], []], [[2, 9], []]
    case("bytes-at-offsets", lambda x: flat(text.ByteSplitter().split_by_offsets(x, *map(tf.ragged.constant, (starts, ends)))), TEXTS[:2])
    join = {"reduction_type": text.Reduction.STRING_JOIN, "string_separator": "|"}
    case("ngrams-dense", lambda x: text.ngrams(tf.reshape(x, [2, 3]), 2, **join), TEXTS[:6])

    def masks(x):
        segments = [tf.strings.bytes_split(x), tf.strings.split(x), tf.strings.split(x, "a")]
        return flat([(trimmer.generate_mask(segments), trimmer.trim(segments)) for trimmer in map(text.RoundRobinTrimmer, (0, 5, 13))])

    case("round-robin", masks, TEXTS[:5])


def samplers():
    for algorithm in ("threefry", "auto_select"):
        for dtype in (tf.float32, tf.float64, tf.float16, tf.bfloat16):
            draws = (tf.random.stateless_uniform, tf.random.stateless_normal, tf.random.stateless_truncated_normal)

            def reals(seed):
                return [
                    draw(shape, tf.ensure_shape(seed, [2]), dtype=dtype, alg=algorithm) for draw in draws for shape in ([3, 5], [3, 2], [])
                ]

            saved_case(f"{algorithm}-{dtype.name}", lambda: (reals, None), np.int32([3, 4]), compiled=True)

        def integers(seed):
            ranges = [(-3, 1000, tf.int32), (-3, 2**40, tf.int64), (None, None, tf.uint32)]
            return [tf.random.stateless_uniform([5], tf.ensure_shape(seed, [2]), *given, alg=algorithm) for given in ranges]

        saved_case(f"{algorithm}-integers", lambda: (integers, None), np.int32([3, 4]), compiled=True)

    def generator():
        state = tf.random.Generator.from_seed(5, alg="threefry")
        return lambda x: [x + state.normal([3]), state.uniform([2, 2])], state

    saved_case("threefry-generator", generator, floats(3), compiled=True)
    weights = {"unigrams": [5, 1, 0, 7, 2, 9, 1, 3], "distortion": 0.75, "seed": 3}
    for name, size, given in (("all", 9, {"num_reserved_ids": 1}), ("shard", 4, {"num_shards": 2, "shard": 1})):
        for unique in (False, True):
            sample = tf.random.fixed_unigram_candidate_sampler
            case(f"unigrams-{name}-{unique}", lambda ids: flat(sample(ids, 1, 3, unique, size, **weights, **given)), np.int64([[1], [3]]))
    lasts = np.int64([9, 70_000, 2**40, 2**16])
    case("index-shuffle", lambda i: ops.RandomIndexShuffle(index=i, seed=[1, -2, 3], max_index=lasts, rounds=14), np.int64([3, 5, 7, 9]))
    case("sobol", lambda skip: tf.math.sobol_sample(3667, 3, skip, tf.float64)[:, ::97], np.array(1_000_000, np.int32))


def numbers():
    edges = [
        0,
        -0.0,
        1.0625,
        1.1875,
        2**-10,
        3 * 2**-10,
        2**-17,
        1.5 * 2**-16,
        448,
        464,
        465,
        -500,
        57344,
        61439,
        61440,
        1e30,
        np.inf,
        np.nan,
    ]
    for name in ("float8_e4m3fn", "float8_e5m2"):
        narrow = getattr(tf.dtypes.experimental, name)
        every = np.arange(256, dtype=np.uint8).view(narrow.as_numpy_dtype)

        def through(x):
            return [tf.cast(y, tf.float32) for y in (tf.cast(x, narrow), tf.constant(every))]

        case(name, through, np.float32([*edges, *floats(40) * 9]))
    case("isotonic", lambda x: flat(tf.nn.isotonic_regression(x)), rng.integers(0, 9, (3, 7), np.int32))
    case("isotonic-gradient", lambda x: ops.IsotonicRegression(input=x, output_dtype=tf.float32)[0], floats(3, 7), wrt=(0,))
    boundaries = [np.float32([-0.5, 0, 0.5]), np.float32([])]

    def buckets(x):
        return ops.BoostedTreesBucketize(float_values=[x, x], bucket_boundaries=boundaries)

    # Today's TensorFlow has no kernel for it. This is what the last one did.
    def searched(x):
        return [tf.minimum(tf.searchsorted(boundaries[0], x), 2), tf.zeros_like(x, tf.int32)]

    case("tree-buckets", buckets, np.float32([-1, 0, 0.2, 1]), same_as=searched)

    def rows(x, y):
        function = tf.function(lambda a, b: [a * tf.reduce_sum(b), tf.size(b)], input_signature=[tf.TensorSpec(None)] * 2)
        return map_defun.map_defun(function, [x, y], [tf.float32, tf.int32], [(2,), ()])

    case("map-defun", rows, floats(3, 2), floats(3, 4))

    def maps(x):
        first = map_ops.tensor_map_insert(map_ops.empty_tensor_map(), "a", x)
        second = map_ops.tensor_map_insert(map_ops.tensor_map_insert(first, "b", -x), "a", x + 1)
        rest = map_ops.tensor_map_erase(second, "a", tf.float32)
        values = [map_ops.tensor_map_lookup(held, "a", tf.float32) for held in (first, second)]
        return (
            *values,
            map_ops.tensor_map_size(second),
            map_ops.tensor_map_has_key(rest, "a"),
            map_ops.tensor_map_stack_keys(rest, tf.string),
        )

    case("tensor-map", maps, floats(2))
    case("tensor-map-error", lambda key: map_ops.tensor_map_lookup(map_ops.empty_tensor_map(), key, tf.float32), floats())


def messages():
    field = descriptor_pb2.FieldDescriptorProto
    kinds = {"double": "float64", "float": "float32", "int64": "int64", "uint64": "uint64", "int32": "int32", "fixed64": "uint64"}
    kinds |= {
        "fixed32": "uint32",
        "bool": "bool",
        "bytes": "string",
        "uint32": "uint32",
        "sfixed32": "int64",
        "sint32": "int32",
        "sint64": "int64",
    }
    files = descriptor_pb2.FileDescriptorSet()
    row = files.file.add(name="row.proto").message_type.add(name="Row")
    for number, kind in enumerate(kinds):
        added = row.field.add(name=f"a_{kind}", number=20 - number, type=getattr(field, f"TYPE_{kind.upper()}"))
        added.label = field.LABEL_OPTIONAL if number % 3 == 2 else field.LABEL_REPEATED
        if number % 3 == 0:
            added.options.packed = True
        if kind == "sint32":
            added.default_value = "-7"
    named = {
        "message_type": "Row",
        "field_names": [one.name for one in row.field],
        "descriptor_source": b"bytes://" + files.SerializeToString(),
    }
    values = [tf.as_dtype(dtype) for dtype in kinds.values()]

    def decode(x, **given):
        return flat(tf.io.decode_proto(x, output_types=values, **named, **given))

    def both_ways(sizes):
        numbers = np.int64([[1, -2], [-3, 4], [0, 300]])
        columns = [TEXTS[:6].reshape(3, 2) if dtype == tf.string else numbers.astype(dtype.as_numpy_dtype) for dtype in values]
        encoded = tf.io.encode_proto(sizes, columns, **named)
        return encoded, decode(encoded), decode(encoded, sanitize=True)

    case("proto", both_ways, np.int32([[1 if i % 3 == 2 else 2 for i in range(len(kinds))], [0] * len(kinds), [1] * len(kinds)]))
    case("proto-text", lambda x: decode(x, message_format="text"), np.array([b"a_float: [1, 2] a_bytes: 'x'"], object))
    case("proto-error", decode, np.array([b"\xa2\x01\x09abc"], object))
    example = tf.train.Example(features={"feature": {"a": {"int64_list": {"value": [1]}}}}).SerializeToString()
    case(
        "proto-example", lambda x: flat(tf.io.decode_proto(x, "tensorflow.Example", ["features"], [tf.string])), np.array([example], object)
    )
    case("json-example-error", tf.io.decode_json_example, np.array([b'{"features": 3'], object))


def pictures():
    def webp(channels, frames=1, **options):
        images, file = [Image.fromarray(pixels(6, 10, channels)) for _ in range(frames)], io.BytesIO()
        images[0].save(file, "WEBP", save_all=frames > 1, append_images=images[1:], **options)
        return np.array(file.getvalue(), object)

    for name, file in {"lossy": webp(3), "alpha": webp(4, lossless=True), "animated": webp(4, 3, lossless=True)}.items():
        case(
            f"webp-{name}",
            lambda x: [tf.io.decode_webp(x), *(tf.io.decode_image(x, expand_animations=each) for each in (True, False))],
            file,
        )
    case("webp-error-channels", lambda x: tf.io.decode_image(x, channels=4), webp(3))
    case("webp-error-short", tf.io.decode_webp, np.array(webp(3).item()[:40], object))


def main():
    groups = (sentence_pieces, word_pieces, splitting, samplers, numbers, messages, pictures)
    write_suite("extras", groups, __doc__)


if __name__ == "__main__":
    main()
