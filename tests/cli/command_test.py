#!/usr/bin/env python3
"""Tests what the conformance suites do not of the command: its exit statuses, limits and output for people."""

import json
import pathlib
import signal
import subprocess
import sys
import tempfile
import unittest

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
GRAPH = f"""
node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
       attr {{ key: 'shape' value {{ shape {{ dim {{ size: -1 }} dim {{ size: 2 }} }} }} }} }}
node {{ name: 'layer/y' op: 'Square' input: 'x' {FLOAT} }}
node {{ name: 'odd' op: 'NoSuchOp' input: 'x' }}
node {{ name: 'path' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_STRING }} }} }}
node {{ name: 'write' op: 'WriteFile' input: 'path' input: 'path' }}
node {{ name: 'read' op: 'ReadFile' input: 'path' }}
"""
SQUARE = ["graph.pbtxt", "--feed", "x=[[1, 2], [3, 4]]", "--fetch", "layer/y"]


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.outside = pathlib.Path(scratch.name)
        self.folder = self.outside / "work"
        self.folder.mkdir()
        (self.folder / "graph.pbtxt").write_text(GRAPH)

    def runnel(self, *args, status=0):
        done = subprocess.run([RUNNEL, *args], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def answer(self, *args, status=0):
        done = self.runnel(*args, "--json", status=status)
        self.assertEqual(done.stderr, "")
        return json.loads(done.stdout.splitlines()[-1])

    def error_code(self, *args):
        return self.answer(*args, status=1)["error"]["code"]

    def test_prints_for_people(self):
        self.assertEqual(self.runnel("run", *SQUARE).stdout, "layer/y: float32[2,2]\n  [[1, 4],\n   [9, 16]]\n")

    def test_written_outputs_can_be_fed(self):
        self.runnel("run", *SQUARE, "--out", "out")
        outputs = self.answer("run", "graph.pbtxt", "--feed", "x=@out/layer_y.npy", "--fetch", "layer/y:0")["outputs"]
        self.assertEqual(outputs, {"layer/y:0": {"dtype": "float32", "shape": [2, 2], "values": [1, 16, 81, 256]}})

    def test_a_failure_is_one_line(self):
        done = self.runnel("run", "missing.pb", status=1)
        self.assertEqual((done.stdout, done.stderr), ("", "runnel: missing.pb: No such file or directory\n"))
        done = self.runnel("run", "graph.pbtxt", "--feed", "x=[1, 2]", "--fetch", "layer/y", status=1)
        self.assertIn("expects float32[?,2]; add a first axis", done.stderr)

    def test_a_wrong_call_exits_with_2(self):
        for args in [], ["walk"], ["run"], ["run", *SQUARE, "--fast"], ["run", *SQUARE, "--steps", "-1"]:
            self.assertTrue(self.runnel(*args, status=2).stderr)
        self.assertIn("NAME=VALUE", self.answer("run", "graph.pbtxt", "--feed", "x", status=2)["error"]["message"])

    def test_show_lists_what_is_lacking(self):
        (whole,) = self.answer("show", "graph.pbtxt")["signatures"]
        self.assertEqual((whole["runs"], whole["missing_ops"]), (False, ["NoSuchOp"]))
        self.assertEqual(whole["inputs"]["x"]["shape"], [None, 2])
        self.assertIn("graph: can run", self.runnel("show", "graph.pbtxt", "--fetch", "layer/y").stdout)
        self.assertIn("[2,2]", self.runnel("show", *SQUARE, "--plan").stdout)

    def test_bench_makes_up_inputs(self):
        timing = self.answer("bench", "graph.pbtxt", "--fetch", "layer/y", "--random-inputs", "--seconds", "0")
        self.assertGreaterEqual(timing.keys(), {"load_seconds", "first_run_seconds", "median_seconds", "runs"})

    def test_limits(self):
        self.assertEqual(self.error_code("run", *SQUARE, "--timeout", "0"), "DEADLINE_EXCEEDED")
        self.assertEqual(self.error_code("run", *SQUARE, "--max-memory", "8"), "RESOURCE_EXHAUSTED")
        self.runnel("run", *SQUARE, "--max-memory", "1MiB")

    def test_files_outside_the_working_folder(self):
        feed = ["run", "graph.pbtxt", "--feed", "path=../note"]
        self.assertEqual(self.error_code(*feed, "--target", "write"), "PERMISSION_DENIED")
        self.assertFalse((self.outside / "note").exists())
        self.runnel(*feed, "--target", "write", "--allow-write", "..")
        self.assertEqual(self.error_code(*feed, "--fetch", "read", "--strict"), "PERMISSION_DENIED")
        self.runnel(*feed, "--fetch", "read", "--strict", "--allow-read", "../note")

    def test_interrupt_cancels(self):
        endless = [RUNNEL, "run", *SQUARE, "--json", "--steps", str(2**62), "--timeout", "30"]
        with subprocess.Popen(endless, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            self.assertIn("CANCELLED", process.stdout.readlines()[-1])
        self.assertEqual(process.returncode, 1)


if __name__ == "__main__":
    unittest.main()
