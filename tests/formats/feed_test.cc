#include <sys/stat.h>

#include <cmath>
#include <thread>

#include "absl/strings/escaping.h"
#include "formats/json_feed.h"
#include "formats/npy.h"
#include "formats/npy_rows.h"
#include "runnel/feeds.h"
#include "runnel/tensor_io.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

using namespace std::string_literals;

std::string Npy(const std::string& type, const std::string& shape, const std::string& data,
                bool fortran = false) {
  const std::string header = Cat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
                                 ", 'shape': ", shape, ", }\n");
  return Cat("\x93NUMPY\1\0"s, static_cast<char>(header.size()), '\0', header, data);
}

// numpy.savez_compressed(file, x=numpy.int8([1, 2]), y=numpy.int8(3)).
std::string Npz() {
  std::string bytes;
  absl::Base64Unescape(
      "UEsDBC0AAAAIAAAAIQDOJfim//////////8FABQAeC5ucHkBABAAggAAAAAAAABGAAAAAAAAAJvsF+obEMnIUMZQrZ6SWpxcpG6l"
      "oF6Taaiuo6Cell9UUpSYF59flJIKEndLzClOBYoXZyQWpAL5GkY6mjoKtQoUAC5GJgBQSwMELQAAAAgAAAAhAPMJhqr/////////"
      "/wUAFAB5Lm5weQEAEACBAAAAAAAAAEMAAAAAAAAAm+wX6hsQychQxlCtnpJanFykbqWgXpNpqK6joJ6WX1RSlJgXn1+UkgoSd0vM"
      "KU4FihdnJBakAvkamjoKtQoUAS5mAFBLAQItAy0AAAAIAAAAIQDOJfimRgAAAIIAAAAFAAAAAAAAAAAAAACAAQAAAAB4Lm5weVBL"
      "AQItAy0AAAAIAAAAIQDzCYaqQwAAAIEAAAAFAAAAAAAAAAAAAACAAX0AAAB5Lm5weVBLBQYAAAAAAgACAGYAAAD3AAAAAAA=",
      &bytes);
  return bytes;
}

struct Case {
  std::string file;  // Empty for a value given in place.
  std::string bytes;
  DType dtype;
  std::string expected;  // The tensor as JSON, or words of the error.
  Shape declared = Shape::UnknownRank();
};

absl::StatusOr<Tensor> Read(const Case& test) {
  const ScratchFolder folder;
  if (!test.file.empty()) folder.Write(test.file.substr(0, test.file.find(':')), test.bytes);
  return FeedReader().Read(test.file.empty() ? test.bytes : "@" + folder / test.file,
                           {.name = "x", .dtype = test.dtype, .shape = test.declared});
}

TEST(Feeds, GiveTheValuesThatTheFileMeans) {
  using enum DType;
  const std::string table = "[[1.5, 2], [-3, 4]]";
  const std::vector<Case> cases = {
      {"", "hello world", kString, R"(["hello world"])", {-1}},
      {"", R"([{"b64": "aGk="}])", kString, R"(["hi"])"},
      {"", R"({"dtype": "float64", "shape": [2], "values": [1, 2]})", kInt8, "[1, 2]"},
      {"a.json", "\xef\xbb\xbf[1,\r\n2]", kInt32, "[1, 2]"},
      {"a.json",
       "\xff\xfe[\0"
       "7\0]\0"s,
       kInt32, "[7]"},
      {"a.npy", Npy(">i2", "(2,)", "\1\0\0\2"s), kInt32, "[256, 2]"},
      {"a.npy", Npy("|u1", "(2L, 3L)", "\1\4\2\5\3\6", true), kFloat32, "[[1, 2, 3], [4, 5, 6]]"},
      {"a.npy", Npy("<U2", "()", "\xe9\0\0\0\0\0\0\0"s), kString, R"("\u00e9")"},
      {"a.npy", Npy("|S2", "(2,)", "a\0bc"s), kString, R"(["a", "bc"])"},
      {"a.npy", Npy("|S0", "(2,)", ""), kString, R"(["", ""])"},
      {"a.npy", Npy("<f8", "(0,)", ""), kString, "[]"},
      {"a.npz", Npz(), kInt32, "[1, 2]"},
      {"a.npz:y", Npz(), kInt32, "3"},
      {"a.jpg", "[raw]", kString, R"("[raw]")", {}},
      {"a.bin", "\1\2\3\4", kUInt8, "[[1, 2], [3, 4]]", {-1, 2}},
      {"a.csv", "1.5,2\n-3,4", kFloat32, table},
      {"a.csv", "\xef\xbb\xbfSales in 2024;;\r\n\r\na;b;\r\n1,5;2;\r\n\r\n-3;4;\r\n;;\r\n", kFloat32, table},
      {"a.csv", ",a,b\n0,1.5,2\n1,-3,4\n", kFloat32, table},
      {"a.csv", "\"a, b\",c\n\"1.5\", 2\n-3, 4\n", kFloat32, table},
      {"a.txt", "# a b\n1.5e0   2\n -3   4\n", kFloat32, table},
      {"a.csv", "1,2,3,4\n", kInt32, "[[[1, 2], [3, 4]]]", {-1, 2, 2}},
      {"a.csv", "name,x\nann,1\nbo,2\n", kInt32, "[1, 2]", {-1}},
      {"a.csv:name", "name,n\n\"a,\"\"b\"\"\",1\n", kString, R"(["a,\"b\""])", {-1}},
      {"a.csv", "9007199254740993\n", kInt64, "9007199254740993", {}},
      {"a.csv", "9007199254740993.0\n", kInt64, "9007199254740993", {}},
      {"a.json", "[NaN, -Infinity, \"Infinity\"]", kFloat32, R"(["NaN", "-Infinity", "Infinity"])"},
      {"", R"({"values": [[1, 2]], "note": {"a": [1]}, "shape": [], "dtype": "complex64"})", kComplex64,
       "[1, 2]"},
      {"", R"({"b64": "aGk="})", kString, R"("hi")", {}},
      // As pandas and R write tables.
      {"a.csv", ",0,1\n0,1.5,2\n1,-3,4\n", kFloat32, table},
      {"a.csv:header=yes", "0,1\n1.5,2\n-3,4\n", kFloat32, table},
      {"a.csv:header=no", "0,1\n2,3\n", kInt32, "[[0, 1], [2, 3]]"},
      {"a.csv", "\"\",\"a\",\"b\"\n\"1\",1.5,2\n\"2\",-3,4\n", kFloat32, table},
      {"a.txt", "\"a\" \"b\"\n\"1\" 1.5 2\n\"2\" -3 4\n", kFloat32, table},
      {"a.csv", "\"a\",\"x\"\n\"1\",1.5,2\n\"2\",-3,4\n", kFloat32, "[2, 4]", {-1}},
      {"a.csv", "x\na\n\"\"\nb\n\"\"\n", kString, R"(["a", "", "b", ""])", {-1}},
      {"a.csv", "n,x\n1,a\n,\n2,b\n,\n", kString, R"(["a", "", "b"])", {-1}},
      // Headings, and text that looks like them or like separators.
      {"a.csv", "x,y,z\n1,2,3\n4,5,6\n", kInt32, "[[1, 2, 3], [4, 5, 6]]", {-1, 3}},
      {"a.csv", "x,y,z\n1,2,3\n", kInt32, "[1, 2, 3]", {3}},
      {"a.csv", "X\na|b\nc|d;\nx\n", kString, R"(["a|b", "c|d;", "x"])", {-1}},
      {"a.csv:header=no", "a;\nx\nb;\n", kString, R"(["a;", "x", "b;"])", {-1}},
      {"a.csv:header=yes", "review\ngood\n", kString, R"(["good"])", {-1}},
      {"a.csv", "Export\n\nid;x\n1;a,b\n", kString, R"(["a,b"])", {-1}},
      {"a.csv", "sep=|\nx|y\n1,5|2\n", kFloat32, "[1.5]", {-1}},
      {"a.csv", "id, x\n1, a\n2,  b\n", kString, R"(["a", " b"])", {-1}},
      {"a.csv", "id,x\n1, a\n", kString, R"([" a"])", {-1}},
      {"a.csv", "word,x\na,1\nb,2\ntotal,7\n", kInt32, "[1, 2, 7]", {-1}},
      {"a.csv", "Prices\nx\n1,5\n2\n", kFloat32, "[1.5, 2]", {-1}},
  };
  for (const Case& test : cases) {
    const absl::StatusOr<Tensor> tensor = Read(test);
    ASSERT_TRUE(tensor.ok()) << test.bytes << ": " << tensor.status();
    EXPECT_THAT(*tensor, TensorEq(TensorFromJson(test.expected, test.dtype).value())) << test.bytes;
  }
}

TEST(Feeds, SayWhyTheyAreRefused) {
  using enum DType;
  const std::vector<Case> cases = {
      {"a.csv", "word,x\na,1\nb,2\nTotal,3\n,\n", kInt32, "line 4 is a total", {-1}},
      {"", "[1, 2.5]", kInt32, "value 1: 2.5 does not fit int32"},
      {"", "9223372036854775808", kInt64, "9223372036854775808 does not fit"},
      {"", "[[1, 2], [3]]", kFloat32, "ragged"},
      {"", "[1,", kFloat32, "not JSON"},
      {"", std::string(100'000, '[') + std::string(100'000, ']'), kFloat32, "nested"},
      {"", R"({"dtype": "int8", "shape": [1000000000000], "values": []})", kInt8, "do not fill"},
      {"a.npy", Npy("<i2", "(1,)", "\0\1"s), kInt8, "256 does not fit int8"},
      {"a.npy", Npy("<f4", "(99999999999,)", ""), kFloat32, "cut short"},
      {"a.npy", Npy("|O", "(1,)", ""), kString, "pickled"},
      {"a.npy", "", kFloat32, "empty"},
      {"a.npz:z", Npz(), kInt32, "among x, y"},
      {"a.npz", Npz().substr(0, 100), kInt32, "cut short"},
      {"a.jpg", "\xff\xd8\xff\xe0", kFloat32, "a JPEG image"},
      {"a.csv", "1,oops\n3,4\n", kFloat32, "line 1, column 2"},
      {"a.csv", "a,b\n1,\n3,\n", kFloat32, "line 2, column 2: the cell is empty"},
      {"a.csv", "NA\n3\n", kFloat32, "line 1, column 1"},
      {"a.csv", "1,2\n3\n", kFloat32, "line 2 has 1 cells"},
      {"a.csv", "1,234;5\n6;7\n", kFloat32, "\"1,234\" is not a plain number"},
      {"a.csv", "1,5;1.234\n", kFloat32, "\"1.234\" is not a plain number"},
      {"", "[1e39]", kFloat32, "does not fit float32"},
      {"a.csv", "1,1e999\n", kFloat64, "does not fit float64"},
      {"a.csv", "70000\n", kFloat16, "does not fit float16"},
      {"", "[[], 1]", kFloat32, "ragged"},
      {"", "[1, [2]]", kFloat32, "ragged"},
      {"", "[null]", kFloat32, "but got null"},
      {"", R"([{"text": "a"}])", kString, "b64"},
      {"", "{}", kFloat32, "is missing"},
      {"a.csv", "1,2,3\n,,\n4,5,6\n", kFloat32, "line 2, column 1: the cell is empty"},
      {"a.csv", ",,\n4,5,6\n", kFloat32, "line 1, column 1: the cell is empty"},
      {"a.csv", "a\n1\n\"\"\n2\n", kFloat32, "line 3, column 1: the cell is empty"},
      {"a.csv", "1O.5\n2\n", kFloat32, "line 1, column 1"},
      {"a.csv", "O.5\n2\n", kFloat32, "line 1, column 1"},
      {"a.csv", "price\n1O.5\n2\n", kFloat32, "line 2, column 1"},
      {"a.csv", "a,b\noops,oops\n1,2\n", kFloat32, "line 2, column 1"},
      {"a.csv", "1\n2\nx\n3\n", kFloat32, "line 3, column 1", {-1}},
      {"a.csv", "a\nb\nx\nc\n", kString, "line 1 may be a header or text", {-1}},
      {"a.csv", "review\ngood\n", kString, ":header=yes", {-1}},
      {"a.csv", "0,1,2\n1.5,2,3\n", kFloat32, "line 1 counts from 0"},
      {"a.csv", "a,b\n1,1.5,2\n2,-3,4\n", kFloat32, "row names"},
      {"a.csv", "n,x\n1,a,b\n", kString, "line 2 has 3 cells, but the header has 2", {-1}},
      {"a.csv", "x,n\na\nb,1\n", kString, "line 2 has 1 cells", {-1}},
      {"a.csv", "x,x\n1,2\n", kFloat32, "both have the heading", {-1}},
      {"a.csv", "x\n\"a\" b\n", kString, "line 2: text follows a closing quote", {-1}},
  };
  for (const Case& test : cases)
    EXPECT_THAT(Read(test).status().ToString(), testing::HasSubstr(test.expected)) << test.bytes;
}

TEST(Feeds, ReadAFileOnceForAllTheirInputs) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe.csv").c_str(), 0600), 0);
  // A second read would wait for ever.
  std::jthread writer([&] { folder.Write("pipe.csv", "b,a\nup,1\ndown,2\n"); });
  const std::string value = "@" + folder / "pipe.csv";
  const std::vector<Feed> feeds = {{value, {"a", "", DType::kInt32, {-1}}},
                                   {value, {"b", "", DType::kString, {-1}}}};
  EXPECT_THAT(FeedReader().ReadAll(feeds).value(),
              testing::ElementsAre(TensorEq(Tensor::Vector<int32_t>({1, 2})),
                                   TensorEq(Tensor::Vector<std::string>({"up", "down"}))));
}

TEST(Outputs, JsonIsExact) {
  const auto values = [](const Tensor& tensor) {
    std::string json;
    EXPECT_TRUE(AppendJson(tensor, json).ok());
    return json.substr(json.find("\"values\": ") + 10);
  };
  EXPECT_EQ(values(Tensor::Vector<float>({0.1F, -0.0F, NAN, -INFINITY})),
            R"([0.1, -0.0, "NaN", "-Infinity"]})");
  EXPECT_EQ(values(Tensor::Scalar(UINT64_MAX)), "[18446744073709551615]}");
  EXPECT_EQ(values(Tensor::Scalar(std::complex<double>(1, -2))), "[[1, -2]]}");
  EXPECT_EQ(values(Tensor::Vector<std::string>({"a\n", "\xff"})), R"(["a\n", {"b64": "/w=="}]})");
}

TEST(Outputs, RowsOfTextWidenInPlace) {
  const ScratchFolder folder;
  NpyRows rows(folder / "a.npy");
  std::vector<std::string> all;
  for (int length = 1; length < 3000; length += 7) {
    const std::vector<std::string> batch = {std::string(length, 'a'), "", "b\0c"s};
    ASSERT_EQ(rows.Append(Tensor::Vector(batch)), absl::OkStatus());
    all.insert(all.end(), batch.begin(), batch.end());
  }
  ASSERT_EQ(rows.Finish(DType::kString, {-1}).value()->Commit(), absl::OkStatus());
  ASSERT_EQ(DraftNpy(folder / "b.npy", Tensor::Vector(all)).value()->Commit(), absl::OkStatus());
  EXPECT_TRUE(folder.Read("a.npy") == folder.Read("b.npy"));
}

TEST(Outputs, NpyRefusesWhatItWouldLose) {
  const ScratchFolder folder;
  const Tensor padded = Tensor::Scalar("a\0"s);
  const auto refusal = IsError(absl::StatusCode::kInvalidArgument, "zero byte");
  EXPECT_THAT(DraftNpy(folder / "a.npy", padded).status(), refusal);
  EXPECT_THAT(NpyRows(folder / "a.npy").Append(padded), refusal);
}

TEST(Outputs, TextForATerminalHoldsNoCommands) {
  EXPECT_EQ(Printable("\x1b[2J\r\n\u009b\xff\u00e9"), "\\u001b[2J\\u000d\\u000a\\u009b\\xff\u00e9");
}

TEST(Outputs, NpyReadsBack) {
  const ScratchFolder folder;
  for (const Tensor& tensor :
       {RandomTensor(DType::kFloat16, {2, 3}, 1), Tensor::Scalar(true),
        RandomTensor(DType::kInt64, {0, 2}, 1), Tensor::Vector<std::string>({"", "abc"})}) {
    ASSERT_TRUE(DraftNpy(folder / "a.npy", tensor).value()->Commit().ok());
    EXPECT_THAT(TensorFromNpy(folder.Read("a.npy"), *Allocator::Create(0)).value(), TensorEq(tensor));
  }
}

}  // namespace
}  // namespace runnel
