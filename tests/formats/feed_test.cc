#include "formats/feed.h"

#include <cmath>

#include "absl/strings/escaping.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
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
      {"a.csv", "\xef\xbb\xbfSales in 2024;;\r\n\r\na;b;\r\n1,5;2;\r\n;;\r\n-3;4;\r\n", kFloat32, table},
      {"a.csv", ",a,b\n0,1.5,2\n1,-3,4\n", kFloat32, table},
      {"a.csv", "\"a, b\",c\n\"1.5\", 2\n-3, 4\n", kFloat32, table},
      {"a.txt", "# a b\n1.5e0   2\n -3   4\n", kFloat32, table},
      {"a.csv", "1,2,3,4\n", kInt32, "[[[1, 2], [3, 4]]]", {-1, 2, 2}},
      {"a.csv", "name,x\nann,1\nbo,2\n", kInt32, "[1, 2]", {-1}},
      {"a.csv:name", "name,n\n\"a,\"\"b\"\"\",1\n", kString, R"(["a,\"b\""])", {-1}},
      {"a.csv", "9007199254740993\n", kInt64, "9007199254740993", {}},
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
  };
  for (const Case& test : cases)
    EXPECT_THAT(Read(test).status().ToString(), testing::HasSubstr(test.expected));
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

TEST(Outputs, NpyReadsBack) {
  const ScratchFolder folder;
  for (const Tensor& tensor :
       {RandomTensor(DType::kFloat16, {2, 3}, 1), Tensor::Scalar(true),
        RandomTensor(DType::kInt64, {0, 2}, 1), Tensor::Vector<std::string>({"", "abc"})}) {
    ASSERT_TRUE(WriteNpy(folder / "a.npy", tensor).ok());
    EXPECT_THAT(TensorFromNpy(folder.Read("a.npy"), *Allocator::Create(0)).value(), TensorEq(tensor));
  }
}

}  // namespace
}  // namespace runnel
