#!/usr/bin/env python3
"""Gives the command inputs past each limit of docs/limits.md, under a cap of 2 GB, and prints what each cost."""

import gzip
import json
import os
import pathlib
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())
CAP, BUDGET = 2 << 30, 100 << 20
FIELDS = {"FLOAT": "float_val", "INT32": "int_val", "INT64": "int64_val", "BOOL": "bool_val", "STRING": "string_val"}
ELEMENTS = {"output_types": "list { type: DT_INT64 }", "output_shapes": "list { shape {} }"}
STRING, INT32, FLOAT = (f"type: DT_{dtype}" for dtype in ("STRING", "INT32", "FLOAT"))


def node(name, op, inputs=(), field="node", **attrs):
    entries = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attrs.items())
    return f"{field} {{ name: '{name}' op: '{op}' input: {list(inputs)} {entries} }}\n"


def const(name, dtype, values, shape=(), field="node"):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims} }} {FIELDS[dtype]}: {json.dumps(values)} }}"
    return node(name, "Const", field=field, dtype=f"type: DT_{dtype}", value=tensor)


def function(name, takes, gives, body, result):
    arguments = f"input_arg {{ name: 'x' type: DT_{takes} }} output_arg {{ name: 'y' type: DT_{gives} }}"
    return f"function {{ signature {{ name: '{name}' {arguments} }} {body} ret {{ key: 'y' value: '{result}' }} }}\n"


SINE = node("c", "Sin", ["x"], "node_def", T=FLOAT)


def calls(depth, times):
    """Each function calls the next so many times."""
    functions = [function(f"f{depth}", "FLOAT", "FLOAT", SINE, "c:y:0")]
    for level in range(depth):
        body = "".join(node(f"c{i}", f"f{level + 1}", [f"c{i - 1}:y:0" if i else "x"], "node_def") for i in range(times))
        functions.append(function(f"f{level}", "FLOAT", "FLOAT", body, f"c{times - 1}:y:0"))
    return const("x", "FLOAT", 1) + node("y", "f0", ["x"]) + f"library {{ {''.join(functions)} }}"


def endless_loop(dtype, first, body, result):
    always = function("always", dtype, "BOOL", const("yes", "BOOL", True, field="node_def"), "yes:output:0")
    loop = node("y", "While", ["x"], T=f"list {{ type: DT_{dtype} }}", cond="func { name: 'always' }", body="func { name: 'body' }")
    return first + loop + f"library {{ {always} {function('body', dtype, dtype, body, result)} }}"


def pipeline(stages):
    numbers = const("zero", "INT64", 0) + const("one", "INT64", 1) + const("most", "INT64", 2**62)
    source = node("d0", "RangeDataset", ["zero", "most", "one"], **ELEMENTS)
    return numbers + source + stages + node("out", "_Retval", ["last"], T="type: DT_VARIANT", index="i: 0")


def long_text(name, length):
    letters = const("letter", "STRING", "a", [length]) + const("axis", "INT32", 0)
    return letters + node(name, "ReduceJoin", ["letter", "axis"])


def placeholder(name, dtype, size=-1):
    return node(name, "Placeholder", dtype=dtype, shape=f"shape {{ dim {{ size: {size} }} }}")


def npy_header(descr, size):
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({size},)}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


class LimitsTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.file = self.folder / "graph.pbtxt"

    def refuses(self, graph, code, words, *flags, command="run"):
        """Returns the process's peak memory."""
        if graph is not None:
            self.file.write_text(graph)
        start = time.perf_counter()
        with subprocess.Popen([RUNNEL, command, self.file, "--json", *flags], cwd=self.folder, stdout=subprocess.PIPE) as process:
            resource.prlimit(process.pid, resource.RLIMIT_AS, (CAP, CAP))
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        print(f"{self._testMethodName:50}{time.perf_counter() - start:6.2f} s {usage.ru_maxrss >> 10:5} MB")
        self.assertEqual(process.returncode, 1, output)
        error = json.loads(output)["error"]
        self.assertEqual(error["code"], code, error)
        self.assertIn(words, error["message"])
        return usage.ru_maxrss << 10

    def stays_within_budget(self, graph, *flags, command="run"):
        peak = self.refuses(graph, "RESOURCE_EXHAUSTED", "memory limit", f"--max-memory={BUDGET}", *flags, command=command)
        self.assertLess(peak, 2 * BUDGET)

    def times_out(self, graph, command="run"):
        self.refuses(graph, "DEADLINE_EXCEEDED", "deadline", "--timeout=0.3", command=command)

    def test_stages_that_remember_stay_within_the_budget(self):
        for name in "endless_unique.pb", "endless_groups.pb":
            self.file = pathlib.Path(__file__).resolve().parents[1] / "exports" / name
            self.stays_within_budget(None, "--count", command="data")

    def test_text_feeds_take_only_their_text_and_their_tensor(self):
        row = ",".join(["0.1234567"] * 100)
        # Line by line, since a child's peak starts at its parent's.
        with (self.folder / "x.csv").open("w") as table, (self.folder / "x.json").open("w") as lists:
            table.writelines(["\ufeff"] + [f"{row}\n"] * 50_000)
            lists.writelines(["["] + [f"[{row}],"] * 49_999 + [f"[{row}]]"])
        for name in "x.csv", "x.json":
            feed = ["--feed", f"x=@{name}", "--fetch", "x"]
            # Its shape is wrong, which shows only once it has been read.
            peak = self.refuses(placeholder("x", FLOAT), "INVALID_ARGUMENT", "[50000,100]", *feed, f"--max-memory={BUDGET}")
            self.assertLess(peak, 1.5 * BUDGET)
            self.refuses(None, "RESOURCE_EXHAUSTED", name, *feed, f"--max-memory={BUDGET // 2}")

    def test_an_empty_file(self):
        self.refuses("", "INVALID_ARGUMENT", "empty")

    def test_a_file_past_protobufs_limit(self):
        with self.file.open("w") as file:
            file.truncate(3 << 30)
        self.refuses(None, "RESOURCE_EXHAUSTED", "2 GB")

    def test_a_cycle(self):
        self.refuses(node("a", "Neg", ["b"], T=FLOAT) + node("b", "Neg", ["a"], T=FLOAT), "INVALID_ARGUMENT", "cycle", "--fetch=a")

    def test_a_function_that_calls_itself(self):
        self.refuses(calls(2, 1).replace("op: 'f2'", "op: 'f0'"), "INVALID_ARGUMENT", "calls itself")

    def test_nesting(self):
        self.refuses(calls(20_000, 1), "RESOURCE_EXHAUSTED", "deeper than 100")

    def test_growth_by_inlining(self):
        self.refuses(calls(90, 2), "RESOURCE_EXHAUSTED", "--max-nodes")
        self.refuses(calls(8, 2), "RESOURCE_EXHAUSTED", "100 nodes", "--max-nodes=100")

    def test_rank(self):
        self.refuses(const("x", "FLOAT", 1, [1] * 255), "RESOURCE_EXHAUSTED", "rank 255")

    def test_a_huge_constant_or_fill(self):
        self.refuses(const("x", "FLOAT", 1, [10**6] * 2), "RESOURCE_EXHAUSTED", "memory limit")
        fill = node("y", "Fill", ["dims", "x"], T=FLOAT)
        self.refuses(const("dims", "INT32", [10**6] * 2, [2]) + const("x", "FLOAT", 1) + fill, "RESOURCE_EXHAUSTED", "memory limit")

    def test_a_long_pipeline(self):
        stages = "".join(node(f"d{i + 1}", "SkipDataset", [f"d{i}", "one"], **ELEMENTS) for i in range(5000))
        self.refuses(pipeline(stages.replace("'d5000'", "'last'")), "RESOURCE_EXHAUSTED", "2000", command="data")

    def test_a_loop_that_doubles_a_tensor(self):
        twice = const("axis", "INT32", 0, field="node_def")
        twice += node("c", "ConcatV2", ["x", "x", "axis:output:0"], "node_def", T=FLOAT, N="i: 2")
        self.stays_within_budget(endless_loop("FLOAT", const("x", "FLOAT", 1, [1]), twice, "c:output:0"))

    def test_a_loop_that_doubles_a_string(self):
        twice = node("c", "Add", ["x", "x"], "node_def", T=STRING)
        self.stays_within_budget(endless_loop("STRING", const("x", "STRING", "a"), twice, "c:z:0"))

    def test_copies_of_a_long_string(self):
        text, count = long_text("text", 100_000), const("count", "INT32", 100_000, [1])
        self.stays_within_budget(text + count + node("y", "Fill", ["count", "text"], T=STRING))
        self.stays_within_budget(text + node("y", "Add", ["letter", "text"], T=STRING))
        self.stays_within_budget(const("x", "STRING", "a" * 10_000, [10**6]))

    def test_a_shuffle_of_everything(self):
        self.stays_within_budget(pipeline(node("last", "ShuffleDataset", ["d0", "most", "one", "one"], **ELEMENTS)), command="data")

    def test_decompressed_and_decoded_sizes(self):
        (self.folder / "lines.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 1000)
        arguments = const("path", "STRING", "lines.gz") + const("kind", "STRING", "GZIP")
        self.stays_within_budget(pipeline(arguments + node("last", "TextLineDataset", ["path", "kind", "zero"])), command="data")
        size = struct.pack("<HH", 20_000, 20_000)
        (self.folder / "vast.gif").write_bytes(b"GIF89a" + size + b"\x80\0\0\0\0\0\0\0\0,\0\0\0\0" + size + b"\0\2\2D\1\0;")
        read = const("path", "STRING", "vast.gif") + node("bytes", "ReadFile", ["path"])
        self.stays_within_budget(read + node("y", "DecodeGif", ["bytes"]))

    def test_feeds_that_are_larger_than_their_files(self):
        (self.folder / "empty.npy").write_bytes(npy_header("<U0", 30_000_000))
        self.stays_within_budget(placeholder("x", STRING), "--feed=x=@empty.npy", "--fetch=x")
        for megabytes in (300, 30):  # The second fits until it becomes float32.
            with zipfile.ZipFile(self.folder / "zeros.npz", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("x.npy", "w") as file:
                file.writelines([npy_header("|u1", megabytes << 20), *[bytes(1 << 20)] * megabytes])
            self.stays_within_budget(placeholder("x", FLOAT), "--feed=x=@zeros.npz", "--fetch=x")

    def test_random_inputs(self):
        inputs = "".join(placeholder(f"x{i}", FLOAT, 1 << 20) for i in range(100))
        total = node("y", "AddN", [f"x{i}" for i in range(100)], T=FLOAT, N="i: 100")
        self.stays_within_budget(inputs + total, "--random-inputs", command="bench")

    def test_an_endless_loop(self):
        self.times_out(endless_loop("FLOAT", const("x", "FLOAT", 1), SINE, "c:y:0"))

    def test_an_endless_filter(self):
        never = function("never", "INT64", "BOOL", const("no", "BOOL", False, field="node_def"), "no:output:0")
        stage = node("last", "FilterDataset", ["d0"], predicate="func { name: 'never' }", Targuments="list {}", **ELEMENTS)
        self.times_out(pipeline(stage) + f"library {{ {never} }}", command="data")

    def test_a_quadratic_regex(self):
        self.times_out(long_text("text", 10**6) + node("y", "StaticRegexReplace", ["text"], pattern="s: 'a*b|a'", rewrite="s: ''"))

    def test_a_call_that_cannot_be_interrupted(self):
        os.mkfifo(self.file)
        self.times_out(None)

    def test_ctrl_c_stops_an_endless_loop(self):
        os.mkfifo(self.file)  # Its reader has set its handler by then.
        with subprocess.Popen([RUNNEL, "run", self.file, "--json"], stdout=subprocess.PIPE, text=True) as process:
            self.file.write_text(endless_loop("FLOAT", const("x", "FLOAT", 1), SINE, "c:y:0"))
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            self.assertEqual(json.loads(process.stdout.read())["error"]["code"], "CANCELLED")


if __name__ == "__main__":
    unittest.main()
