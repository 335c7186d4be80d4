#!/usr/bin/env python3
"""Tests `compare` against differences that are worked out from two runs."""

import json
import math
import pathlib
import random
import subprocess
import sys
import tempfile
import unittest

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())
SIZE, ROWS = 128, 40
MODEL = """
node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
       attr { key: 'shape' value { shape { dim { size: -1 } dim { size: 128 } } } } }
node { name: 'w' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }
       attr { key: 'value' value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 128 } dim { size: 128 } } float_val: WEIGHTS } } } }
node { name: 'y' op: 'MatMul' input: ['x', 'w'] attr { key: 'T' value { type: DT_FLOAT } } }
"""


class CompareTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = pathlib.Path(folder.name)
        draw = random.Random(1).gauss
        (self.folder / "model.pbtxt").write_text(MODEL.replace("WEIGHTS", str([draw(0, 1) for _ in range(SIZE * SIZE)])))
        (self.folder / "x.csv").write_text("".join(",".join(f"{draw(0, 1):.4f}" for _ in range(SIZE)) + "\n" for _ in range(ROWS)))

    def call(self, command, *flags, status=0):
        done = subprocess.run([RUNNEL, command, "model.pbtxt", "--fetch=y", *flags], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def compare(self, *flags):
        return json.loads(self.call("compare", "--precision=int8", "--seconds=0.01", "--json", *flags))

    def rows(self, precision):
        values = json.loads(self.call("run", "--feed=x=@x.csv", "--json", "--precision", precision))["outputs"]["y"]["values"]
        return [values[start : start + SIZE] for start in range(0, len(values), SIZE)]

    def test_feeds_and_data_give_the_difference_of_two_runs(self):
        exact, rounded = self.rows("float32"), self.rows("int8")
        pairs = list(zip(exact, rounded))
        error = math.dist(sum(exact, []), sum(rounded, [])) / math.hypot(*sum(exact, []))
        expected = {
            "largest_error": max(abs(x - y) for pair in pairs for x, y in zip(*pair)),
            "relative_error": error,
            "least_cosine": min(sum(x * y for x, y in zip(a, b)) / math.hypot(*a) / math.hypot(*b) for a, b in pairs),
            "agreement": sum(a.index(max(a)) == b.index(max(b)) for a, b in pairs) / ROWS,
        }
        for flags, runs in (["--feed=x=@x.csv"], 1), (["--data=x.csv", "--batch-size=16"], 3):
            report = self.compare(*flags)
            self.assertEqual(report["runs"], runs)
            for name, value in expected.items():
                self.assertAlmostEqual(report["outputs"]["y"][name], value, 4, name)
            # A processor without 8-bit tiles loses nothing.
            self.assertEqual([layer["node"] for layer in report["layers"]], ["y"] if error else [])
            self.assertEqual(report["packed_bytes"] < report["float32_packed_bytes"], error > 0)

    def test_take_limits_the_batches(self):
        self.assertEqual(self.compare("--data=x.csv", "--batch-size=16", "--take=2")["runs"], 2)

    def test_the_report_for_people(self):
        self.assertRegex(self.call("compare", "--precision=int8", "--seconds=0.01", "--random-inputs"), r"times as fast[\s\S]*least cosine")

    def test_it_needs_a_lower_precision(self):
        self.assertIn("needs --precision", self.call("compare", "--random-inputs", status=2))


if __name__ == "__main__":
    unittest.main()
