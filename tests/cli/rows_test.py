#!/usr/bin/env python3
"""Tests `run --data` on tables, records and folders, and `data` on records."""

import csv
import gzip
import io
import json
import os
import pathlib
import struct
import subprocess
import sys
import tempfile
import unittest
import wave
import zipfile
import zlib

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())
FASHION = pathlib.Path(__file__).resolve().parents[2] / "examples/fashion"
FLOAT, INT32, STRING = "type: DT_FLOAT", "type: DT_INT32", "type: DT_STRING"


def node(name, op, inputs=(), **attrs):
    entries = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attrs.items())
    return f"node {{ name: {json.dumps(name)} op: '{op}' input: {list(inputs)} {entries} }}\n"


def dims(sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def const(name, dtype, values, sizes=()):
    return node(name, "Const", dtype=dtype, value=f"tensor {{ d{dtype} tensor_shape {{ {dims(sizes)} }} {values} }}")


def placeholder(name, dtype, *sizes):
    return node(name, "Placeholder", dtype=dtype, shape=f"shape {{ {dims(sizes)} }}")


def echo(dtype, *sizes):
    return placeholder("x", dtype, *sizes) + node("y", "Identity", ["x"], T=dtype)


PRODUCT = placeholder("weight", FLOAT, -1) + placeholder("price", FLOAT, -1) + node("y", "Mul", ["weight", "price"], T=FLOAT)
# It fails for an index past its table.
LOOKUP = placeholder("x", INT32, -1) + const("table", FLOAT, "float_val: [10, 11, 12]", [3])
LOOKUP += node("y", "Gather", ["table", "x"], Tparams=FLOAT, Tindices=INT32)
# age (float32, -1 if it is absent) and city (string) from Examples.
PARSER = placeholder("examples", STRING, -1) + const("none", STRING, "", [0]) + const("unknown", FLOAT, "float_val: -1")
PARSER += const("age_key", STRING, "string_val: 'age'") + const("city_key", STRING, "string_val: 'city'")
PARSER += node(
    "parsed",
    "ParseExample",
    ["examples", "none", "age_key", "city_key", "unknown", "none"],
    Nsparse="i: 0",
    Ndense="i: 2",
    sparse_types="list {}",
    Tdense=f"list {{ {FLOAT} {STRING} }}",
    dense_shapes="list { shape {} shape {} }",
)
PARSER += node("y", "Identity", ["parsed:0"], T=FLOAT) + node("z", "Identity", ["parsed:1"], T=STRING)
ORDERS = "order_id,Weight,price\n007,2,3\n008,0.5,5\n"
SCORES = "order_id,y\n007,6\n008,2.5\n"


def field(number, payload):
    size, head = len(payload), bytes([number << 3 | 2])
    while size >= 128:
        head, size = head + bytes([size & 127 | 128]), size >> 7
    return head + bytes([size]) + payload


def example(**features):
    def feature(value):
        if isinstance(value, bytes):
            return field(1, field(1, value))
        return field(3, field(1, bytes([value]))) if isinstance(value, int) else field(2, field(1, struct.pack("<f", value)))

    return field(1, b"".join(field(1, field(1, key.encode()) + field(2, feature(value))) for key, value in features.items()))


def tfrecord(*records):
    def checksum(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
        crc ^= 0xFFFFFFFF
        return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)

    return b"".join(part + checksum(part) for record in records for part in (struct.pack("<Q", len(record)), record))


def npy(shape, values, fortran=False):
    header = f"{{'descr': '<f8', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + struct.pack(f"<{len(values)}d", *values)


def npz(**arrays):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            archive.writestr(name + ".npy", array)
    return out.getvalue()


def png(rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(bytes([0, *row]) for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def wav(samples, rate=8000, channels=1):
    with wave.open(out := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        sound.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    return out.getvalue()


class RowsTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = pathlib.Path(folder.name)

    def put(self, name, contents):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return name

    def read(self, name):
        return (self.folder / name).read_text()

    def call(self, *arguments, stdin=b"", status=0):
        done = subprocess.run([RUNNEL, *map(str, arguments)], cwd=self.folder, input=stdin, capture_output=True, timeout=120)
        self.assertEqual(done.returncode, status, done.stderr)
        return (done.stderr if status else done.stdout).decode()

    def score(self, model, name, contents, *flags, **options):
        if contents is not None:
            self.put(name, contents)
        return self.call("run", self.put("model.pbtxt", model), "--fetch", "y", "--data", name, *flags, **options)

    def refusal(self, *arguments):
        return self.score(*arguments, status=1)

    def test_a_table_as_people_save_it(self):
        saved = {
            "plain": ORDERS,
            "windows": "\ufeff" + ORDERS.replace("\n", "\r\n"),
            "old mac": ORDERS.replace("\n", "\r"),
            "utf-16": ORDERS.replace(",", "\t").encode("utf-16"),
            "gzip": gzip.compress(ORDERS.encode()),
            "title and blanks": "Orders of May\n\n" + ORDERS.replace("3\n", "3\n\n") + ",,\n,,\n",
            "decimal commas": ORDERS.replace(",", ";").replace("0.5", "0,5"),
            "quotes": '"order_id","weight","price","note"\n"007","2",3,"a\nb, ""c"""\n008,0.5,5,6" pipe',
            "spaced": ORDERS.replace(",", ", "),
            "reordered": "price,order_id,WEIGHT\n3,007,2\n5,008,.5\n",
        }
        for form, contents in saved.items():
            with self.subTest(form):
                self.assertEqual(self.score(PRODUCT, "a.csv", contents, "--keep", "order_id"), SCORES)
        self.assertEqual(self.score(PRODUCT, "-", None, "--keep", "order_id", stdin=saved["gzip"]), SCORES)

    def test_every_format_gives_the_same_rows(self):
        objects = [{"order_id": "007", "weight": 2, "price": 3}, {"Price": 5, "weight": 0.5, "order_id": "008"}]
        lines = json.dumps(objects[0]) + "\n\n" + json.dumps(objects[1]).replace("Price", "price")
        records = tfrecord(example(order_id=b"007", weight=2, price=3.0), example(order_id=b"008", weight=0.5, price=5))
        listed = json.dumps(objects, indent=2).replace("Price", "price")
        files = {"a.jsonl": lines, "a.json": listed, "a.tfrecord": records, "b": gzip.compress(records), "c": zlib.compress(records)}
        for name, contents in files.items():
            with self.subTest(name):
                self.assertEqual(self.score(PRODUCT, name, contents, "--keep", "order_id"), SCORES)
        arrays = npz(price=npy((2,), [3, 5]), weight=npy((2,), [2, 0.5]), unused=b"not an array")
        self.assertEqual(self.score(PRODUCT, "a.npz", arrays), "y\n6\n2.5\n")
        self.assertEqual(self.score(PRODUCT, "-", None, stdin=arrays), "y\n6\n2.5\n")
        self.assertIn("has 2 rows, but", self.refusal(PRODUCT, "a.npz", npz(price=npy((2,), [3, 5]), weight=npy((1,), [2]))))
        self.assertIn("the list is not closed", self.refusal(PRODUCT, "a.json", listed[:-2]))
        for name, contents in {
            "a.npy": npy((2, 2), [1, 2, 3, 4]),
            "f.npy": npy((2, 2), [1, 3, 2, 4], True),
            "l.jsonl": "[1, 2]\n[3, 4]",
        }.items():
            self.assertEqual(self.score(echo(FLOAT, -1, 2), name, contents), "y_0,y_1\n1,2\n3,4\n")
        self.assertEqual(self.score(echo(STRING, -1), "a.txt", "a, b\r\n\nc", "--keep", "line"), 'line,y\n1,"a, b"\n3,c\n')

    def test_binding(self):
        matrix = echo(FLOAT, -1, 2)
        self.assertEqual(self.score(PRODUCT, "a.csv", "kg,price\n2,3\n", "--bind", "weight=KG"), "y\n6\n")
        self.assertEqual(self.score(PRODUCT, "a.csv", "kg\n2\n", "--bind", "weight=kg", "--feed", "price=[4]"), "y\n8\n")
        self.assertEqual(self.score(matrix, "a.csv", "a,b,c\n1,2,3\n", "--bind", "x=c,a"), "y_0,y_1\n3,1\n")
        self.assertEqual(self.score(matrix, "a.csv", "5,1,2\n0,3,4\n", "--bind", "x=2,0"), "y_0,y_1\n2,5\n4,0\n")
        self.assertEqual(self.score(matrix, "a.csv", "f1,id,f2\n1,2,3\n", "--keep", "id"), "id,y_0,y_1\n2,1,3\n")
        self.assertEqual(self.score(matrix, "a.csv", "a,b,c\n1,2,3\n", "--bind", "x=b..c"), "y_0,y_1\n2,3\n")
        for header in ["b,a", "f2,f1", "x,y"]:
            self.assertIn(f"in which order; add --bind x={header}", self.refusal(matrix, "a.csv", f"{header}\n1,2\n"))
        self.assertEqual(self.score(matrix, "a.csv", "x_1,id,x_0\n1,2,3\n"), "y_0,y_1\n3,1\n")
        self.assertIn("add --bind x=COLUMN,COLUMN", self.refusal(matrix, "a.csv", "a,b,c\n1,2,3\n"))
        self.assertIn("does not fit x", self.refusal(matrix, "a.csv", "id,b\n1,2\n", "--keep", "id"))
        self.assertIn("did you mean wieght", self.refusal(PRODUCT, "a.csv", "wieght,price\n1,2\n"))
        self.assertIn("both have the name", self.refusal(PRODUCT, "a.csv", "weight,price,price\n1,2,3\n"))

    def test_each_file_has_its_own_order(self):
        self.put("day-1.csv", "a,b\n1,2\n")
        self.put("day-2.csv", "b,a\n4,3\n")
        self.assertEqual(self.score(echo(FLOAT, -1, 2), "day-*.csv", None, "--bind", "x=a,b"), "y_0,y_1\n1,2\n3,4\n")
        self.assertIn("no file matches", self.refusal(PRODUCT, "night-*.csv", None))

    def test_a_model_that_takes_no_batch_or_a_fixed_one(self):
        rows = "v0,v1\n1,2\n3,4\n5,6\n"
        for sizes in [(2,), (1, 2), (2, 2), (-1, 1, 2)]:
            self.assertEqual(self.score(echo(FLOAT, *sizes), "a.csv", rows), rows.replace("v", "y_"))
        total = placeholder("x", FLOAT, -1, 2) + const("axes", INT32, "int_val: [0, 1]", [2]) + node("y", "Sum", ["x", "axes"], T=FLOAT)
        self.assertEqual(self.score(total, "a.csv", rows), "y\n3\n7\n11\n")
        sizes = placeholder("x", FLOAT, -1, 2) + node("shape", "Shape", ["x"], T=FLOAT) + node("zeros", "ZerosLike", ["x"], T=FLOAT)
        sizes += node("wide", "Cast", ["shape"], SrcT=INT32, DstT=FLOAT) + node("y", "AddV2", ["zeros", "wide"], T=FLOAT)
        self.assertEqual(self.score(sizes, "a.csv", rows, "--batch-size", 2), "y_0,y_1\n2,2\n2,2\n1,2\n")

    def test_rows_of_several_lengths_are_never_padded(self):
        lines = '{"x": [1]}\n{"x": [2, 3]}\n{"x": [4, 5]}\n'
        self.assertEqual(self.score(echo(FLOAT, -1, -1), "a.jsonl", lines, "--json"), lines.replace("x", "y"))
        self.assertIn("write .jsonl instead", self.refusal(echo(FLOAT, -1, -1), "a.jsonl", lines, "--out", "o.csv"))

    def test_an_empty_cell_needs_a_meaning(self):
        table = "weight,price\n2,\n,3\n"
        self.assertIn("a.csv: line 2: column price: it is empty; say what that means with --empty", self.refusal(PRODUCT, "a.csv", table))
        self.assertEqual(self.score(PRODUCT, "a.csv", table, "--empty", "PRICE=7", "--empty", "nan"), "y\n14\nNaN\n")
        self.assertEqual(self.score(PRODUCT, "a.jsonl", '{"weight": 2, "price": null}\n{"weight": 3}', "--empty", "price=7"), "y\n14\n21\n")
        self.assertIn("no input reads the column prize", self.refusal(PRODUCT, "a.csv", table, "--empty", "prize=7"))

    def test_examples_come_from_records_columns_and_json(self):
        expected = "y,z\n30,Oslo\n-1,Rome\n"
        records = tfrecord(example(age=30.0, city=b"Oslo"), example(city=b"Rome"))
        self.assertEqual(self.score(PARSER, "a.tfrecord", records, "--fetch", "z"), expected)
        table = "Age,town\n30,Oslo\n,Rome\n"
        self.assertEqual(self.score(PARSER, "a.csv", table, "--fetch", "z", "--bind", "city=town", "--empty", "age="), expected)
        self.assertIn("no column age for the feature", self.refusal(PARSER, "b.csv", "city\nOslo\n"))
        for feed in [
            "@a.tfrecord",
            "@" + self.put("c.csv", "age,city\n30,Oslo\n-1,Rome\n"),
            '[{"age": 30, "city": "Oslo"}, {"age": -1, "city": "Rome"}]',
        ]:
            self.assertEqual(
                self.call("run", "model.pbtxt", "--feed", f"examples={feed}", "--fetch=y", "--fetch=z", "--out", "-"), expected
            )

    def test_pictures_change_only_as_asked(self):
        self.put("pictures/b/2.PNG", png([[0, 10, 20, 30, 40, 50]]))
        self.put("pictures/1.png", png([[1, 2, 3, 4, 5, 6]]))
        self.put("pictures/README.txt", "Two pictures")
        self.put("pictures/.hidden.png", "")

        def values(model, *flags):
            return [json.loads(line) for line in self.score(model, "pictures", None, "--json", *flags).splitlines()]

        first, second = values(echo(FLOAT, -1, 1, 2, 3))
        self.assertEqual(first, {"file": "pictures/1.png", "y": [[[1, 2, 3], [4, 5, 6]]]})
        self.assertEqual(second["file"], "pictures/b/2.PNG")
        self.assertEqual(values(echo(FLOAT, -1, 3, 1, 2))[0]["y"], [[[1, 4]], [[2, 5]], [[3, 6]]])
        self.assertEqual(values(echo(FLOAT, -1, -1, 3))[0]["y"], first["y"])
        small = echo(FLOAT, -1, 1, 1, 3)
        self.assertEqual(values(small, "--resize", "1x1", "--scale", "1/5", "--offset=-1,0,1")[1]["y"], [[[2, 5, 8]]])
        self.assertIn(
            "pictures/1.png: a row of shape [1,2,3] does not fit x: float32[?,1,1,3]; a picture needs --resize",
            self.refusal(small, "pictures", None),
        )
        self.assertIn("there are none", self.refusal(PRODUCT, "a.csv", ORDERS, "--scale", "2"))
        record = tfrecord(example(x=png([[1, 2, 3]])))
        self.assertEqual(self.score(small, "a.tfrecord", record), "y_0,y_1,y_2\n1,2,3\n")

    def test_sounds(self):
        self.put("sounds/a.wav", wav([16384, -8192]))
        self.put("sounds/b.wav", wav([1, 2], rate=44100))
        self.put("sounds/c.wav", wav([1, 2, 3, 4], channels=2))
        self.put("sounds/d.mp3", b"ID3")
        for sizes in [(-1,), (-1, -1), (-1, 2, 1)]:
            self.assertEqual(
                self.score(echo(FLOAT, *sizes), "sounds", None, "--keep", "name", "--rejects", "bad.csv"), "name,y_0,y_1\na.wav,0.5,-0.25\n"
            )
            self.assertEqual(
                [row["file"] for row in csv.DictReader(io.StringIO(self.read("bad.csv")))],
                [f"sounds/{name}" for name in ("b.wav", "c.wav", "d.mp3")],
            )

    def test_the_demo_folder(self):
        self.assertEqual(
            self.call("run", FASHION / "model", "--data", FASHION / "pictures", "--out", "o.csv"), "scored 6 rows into o.csv\n"
        )
        for row in csv.DictReader(io.StringIO(self.read("o.csv"))):
            self.assertEqual(pathlib.Path(row["file"]).stem, row["label"].lower().replace(" ", "_"))

    def test_bad_rows_end_the_job_or_are_set_aside(self):
        table = 'id,x\na,0\nb,7\nc,one\nd,1,extra\n"e,1\nf,2\ng,1.5\nh,1\n'
        self.put("o.csv", "earlier")
        self.assertRegex(self.refusal(LOOKUP, "a.csv", "id,x\na,0\nb,7\n", "--out", "o.csv"), r"a\.csv: line 3: .*7")
        self.assertEqual(self.read("o.csv"), "earlier")
        said = self.score(LOOKUP, "a.csv", table, "--keep", "id", "--out", "o.csv", "--rejects", "bad.jsonl")
        self.assertEqual(said, "scored 3 rows into o.csv; set 5 aside in bad.jsonl\n")
        self.assertEqual(self.read("o.csv"), "id,y\na,10\nf,12\nh,11\n")
        bad = [json.loads(line) for line in self.read("bad.jsonl").splitlines()]
        self.assertEqual(
            [(row["line"], row["row"]) for row in bad], [(3, "b,7"), (4, "c,one"), (5, "d,1,extra"), (6, '"e,1'), (8, "g,1.5")]
        )
        self.assertEqual(bad[3]["reason"], "a quote is not closed")
        self.assertEqual(sorted(os.listdir(self.folder)), ["a.csv", "bad.jsonl", "model.pbtxt", "o.csv"])
        self.assertIn("line 4: it is a total", self.refusal(PRODUCT, "a.csv", ORDERS + "Total,2.5,8\n"))
        self.assertIn("cannot be written too", self.refusal(PRODUCT, "a.csv", ORDERS, "--out", "./a.csv"))

    def test_a_damaged_record_loses_no_other(self):
        records = [tfrecord(example(x=x)) for x in range(3)]
        damaged = records[0] + records[1][:-1] + b"?" + records[2] + records[0][:-3]
        self.assertEqual(self.score(LOOKUP, "a.tfrecord", damaged, "--rejects", "bad.csv"), "y\n10\n12\n")
        self.assertEqual(self.read("bad.csv"), "file,line,reason,row\na.tfrecord,2,it fails its checksum,\na.tfrecord,4,it is cut short,\n")

    def test_text_stays_text(self):
        cells = ["=1+1", "@SUM(A1)", "-2+3", "-5", "+1e3", 'a "b"\nc', "a;=b", "\x1b[2J"]
        lines = "".join(json.dumps({"y": 1.50, "x": cell}) + "\n" for cell in cells).replace("1.5,", "1.50,")
        rows = list(csv.reader(io.StringIO(self.score(echo(STRING, -1), "a.jsonl", lines, "--keep", "y"))))
        self.assertEqual(rows, [["y", "y_output"], *(["1.50", "'" * (i < 3) + cell] for i, cell in enumerate(cells))])
        rows = self.score(echo(STRING, -1), "a.jsonl", lines, "--keep", "y", "--json").splitlines()
        self.assertEqual([json.loads(row) for row in rows], [{"y": 1.5, "y_output": cell} for cell in cells])

    def test_many_chunks_keep_their_order_and_their_lines(self):
        count = 150_000
        notes = ['"two\nlines"', '""', "", "a", "b"]
        table = "id,note,x\r\n" + "".join(f"{i},{notes[i % 5]},{i % 3}\r\n" for i in range(count))
        self.score(
            LOOKUP,
            "a.csv",
            (table + "last,,9\r\n").encode("utf-16"),
            "--keep",
            "id",
            "--out",
            "o.tsv",
            "--rejects",
            "bad.jsonl",
            "--threads",
            3,
        )
        self.assertTrue(self.read("o.tsv") == "id\ty\n" + "".join(f"{i}\t{10 + i % 3}\n" for i in range(count)))
        self.assertEqual(json.loads(self.read("bad.jsonl"))["line"], 2 + count + count // 5)

    def test_no_rows_give_a_header(self):
        self.assertEqual(self.score(PRODUCT, "a.csv", "order_id,weight,price\n", "--keep", "order_id"), "order_id,y\n")
        self.assertEqual(self.score(PRODUCT, "a.jsonl", ""), "y\n")

    def test_a_folder_gets_arrays(self):
        self.score(PRODUCT, "a.csv", ORDERS, "--keep", "order_id", "--out", "o")
        self.assertTrue((self.folder / "o/y.npy").read_bytes().endswith(struct.pack("<2f", 6, 2.5)))
        self.assertTrue((self.folder / "o/order_id.npy").read_bytes().endswith(b"007008"))

    def test_a_text_file_with_control_codes_is_not_taken_for_a_pipeline(self):
        self.assertEqual(json.loads(self.score(echo(STRING, -1), "log.txt", "\x1b[1mbold\n", "--json")), {"y": "\x1b[1mbold"})

    def test_looking_into_records(self):
        self.put("a.tfrecord.gz", gzip.compress(tfrecord(example(age=30.0, city=b"Oslo"), example(city=b"\x1b"))))
        summary, first, second = map(json.loads, self.call("data", "a.tfrecord.gz", "--json").splitlines())
        self.assertEqual(
            [(f["name"], f["dtype"], f["records"]) for f in summary["features"]], [("age", "float32", 1), ("city", "string", 2)]
        )
        self.assertEqual((first["record"], second["record"]), ({"age": [30], "city": ["Oslo"]}, {"city": ["\x1b"]}))
        self.assertEqual(self.call("data", "a.tfrecord.gz", "--count"), "2\n")
        self.assertIn("not a TFRecord file", self.call("data", self.put("a.csv", ORDERS), status=1))


if __name__ == "__main__":
    unittest.main()
