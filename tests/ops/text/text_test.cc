// The expected values are TensorFlow 2.22's.
#include "absl/strings/escaping.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Texts = std::vector<std::string>;
using DTypes = std::vector<DType>;

Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }
Tensor Longs(const std::vector<int64_t>& values) { return Tensor::Vector(values); }

std::string FromBase64(const std::string& text) {
  std::string bytes;
  EXPECT_TRUE(absl::Base64Unescape(text, &bytes));
  return bytes;
}

// A length-delimited field of fewer than 128 bytes.
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}
std::string Int64Feature(const std::string& varints) { return Field(3, Field(1, varints)); }
std::string Entry(const std::string& key, const std::string& value) {
  return Field(1, Field(1, key) + Field(2, value));
}

// Its context has c = [4], and its list a = [[1, 2], [3, 300]].
std::string Sequence() {
  return Field(1, Entry("c", Int64Feature("\4"))) +
         Field(2, Entry("a", Field(1, Int64Feature("\1\2")) + Field(1, Int64Feature("\3\xAC\2"))));
}

Attrs SequenceAttrs() {
  return {{"Ncontext_sparse", 1},
          {"Ncontext_dense", 0},
          {"Nfeature_list_sparse", 0},
          {"Nfeature_list_dense", 2},
          {"context_sparse_types", DTypes{DType::kInt64}},
          {"feature_list_dense_types", DTypes{DType::kInt64, DType::kInt64}},
          {"feature_list_dense_shapes", std::vector<Shape>{{2}, {}}}};
}

absl::StatusOr<std::vector<Tensor>> ParseBatch(const Texts& messages) {
  const Attrs attrs = SequenceAttrs()
                          .With("context_sparse_keys", Texts{"c"})
                          .With("context_dense_keys", Texts{})
                          .With("feature_list_sparse_keys", Texts{})
                          .With("feature_list_dense_keys", Texts{"a", "b"})
                          .With("feature_list_dense_missing_assumed_empty", Texts{"a", "b"});
  return RunOp("ParseSequenceExample", {Tensor::Vector(messages), Tensor::Vector(Texts{})}, attrs);
}

TEST(Examples, ABatchOfSequencesIsPadded) {
  const auto parsed = ParseBatch({"", Sequence()});
  ASSERT_TRUE(parsed.ok()) << parsed.status();
  EXPECT_THAT(*parsed, ElementsAre(TensorEq(MakeTensor<int64_t>({1, 2}, {1, 0})), TensorEq(Longs({4})),
                                   TensorEq(Longs({2, 1})),
                                   TensorEq(MakeTensor<int64_t>({2, 2, 2}, {0, 0, 0, 0, 1, 2, 3, 300})),
                                   TensorEq(MakeTensor<int64_t>({2, 0}, {})), TensorEq(Longs({0, 2})),
                                   TensorEq(Longs({0, 0}))));
}

TEST(Examples, KeysMayArriveOnlyWhenTheGraphRuns) {
  const auto parsed =
      RunOp("ParseSingleSequenceExample",
            {Text(Sequence()), Tensor::Vector(Texts{"b"}), Text("c"), Text("a"), Text("b"), Text("")},
            SequenceAttrs());
  ASSERT_TRUE(parsed.ok()) << parsed.status();
  EXPECT_THAT(
      *parsed,
      ElementsAre(TensorEq(MakeTensor<int64_t>({1, 1}, {0})), TensorEq(Longs({4})), TensorEq(Longs({1})),
                  TensorEq(MakeTensor<int64_t>({2, 2}, {1, 2, 3, 300})), TensorEq(Longs({}))));
}

TEST(Examples, DamagedMessagesParseOrAreInvalid) {
  const std::string whole = Sequence();
  int refused = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    for (const char byte : {'\0', '\x0D', '\x7F', '\xFF'}) {
      std::string damaged = whole;
      damaged[at] = byte;
      const absl::Status status = ParseBatch({damaged, whole.substr(0, at)}).status();
      if (status.ok()) continue;
      EXPECT_THAT(status, IsError(StatusCode::kInvalidArgument, "example"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

struct Case {
  std::string op;
  std::vector<Tensor> inputs;
  Attrs attrs;
  Tensor expected;
};

TEST(TextOps, GiveTensorFlowsAnswers) {
  const std::string first = FromBase64("CggKAWEVAADAPw==");
  const std::string both = FromBase64("CggKAWEVAADAPwoICgFiFQAAAAA=");
  const Tensor letters = MakeTensor<std::string>({2, 2}, {"a", "b", "c", "d"});
  const std::vector<Case> cases = {
      {"ScalarSummary", {Tensor::Vector(Texts{"a", "b"}), MakeTensor<float>({2}, {1.5, 0})}, {}, Text(both)},
      {"MergeSummary", {Text(first), Text(both.substr(first.size()))}, {}, Text(both)},
      {"HistogramSummary",
       {Text("h"), MakeTensor<float>({5}, {1.5, 0, -3, 1.5, 1e30})},
       {},
       Text(FromBase64("CrcBCgFoKrEBCQAAAAAAAAjAEQAAAEBZPilGGQAAAAAAABRAIQAAAEBZPilGKYDs0O7k6WNMMkANnMWg"
                       "KVUJwGi8EDWaBwfAAAAAAAAAAAAR6i2BmZdxPYVFzJ/Aovc/eUz64tP/+T9MVJ8CI4MVRP///////+9/"
                       "OkAAAAAAAAAAAAAAAAAAAPA/AAAAAAAAAAAAAAAAAADwPwAAAAAAAAAAAAAAAAAAAEAAAAAAAAAAAAAA"
                       "AAAAAPA/"))},
      {"TensorSummaryV2",
       {Text("t"), Text("hi"), Text("")},
       {},
       Text(FromBase64("Cg8KAXRCCAgHEgBCAmhpSgA="))},
      {"Substr", {Text("héllo"), Tensor::Scalar(3), Tensor::Scalar(-1)}, {}, Text("llo")},
      {"Substr", {Text("héllo"), Tensor::Scalar(2), Tensor::Scalar(-1)}, {{"unit", "UTF8_CHAR"}}, Text("")},
      {"AsString", {Tensor::Scalar<uint8_t>(5)}, {{"fill", "+"}}, Text("5")},
      {"AsString", {Tensor::Scalar<int8_t>(5)}, {{"fill", "+"}}, Text("+5")},
      {"ReduceJoin", {letters, MakeTensor<int32_t>({2}, {0, 1})}, {}, Text("acbd")},
      {"StringLower", {Text("@AZ[`az{ÀZ and A Long Tail")}, {}, Text("@az[`az{Àz and a long tail")},
      {"StringUpper", {Text("@AZ[`az{ß")}, {{"encoding", "utf-8"}}, Text("@AZ[`AZ{SS")},
      {"UnicodeTranscode",
       {Text("a\1")},
       {{"input_encoding", "latin1"},
        {"output_encoding", "UTF-8"},
        {"errors", "strict"},
        {"replace_control_characters", true}},
       Text("a\uFFFD")},
  };
  for (const Case& test : cases) {
    const auto outputs = RunOp(test.op, test.inputs, test.attrs);
    ASSERT_TRUE(outputs.ok()) << outputs.status();
    EXPECT_THAT(*outputs, ElementsAre(TensorEq(test.expected))) << test.op;
  }
  EXPECT_THAT(RunOp("MergeSummary", {Text(first), Text(both)}).status(),
              IsError(StatusCode::kInvalidArgument, "\"a\""));
}

TEST(TextOps, LongResultsStayWithinTheBudget) {
  const Tensor megabyte = Text(std::string(1 << 20, 'x'));
  const std::vector<Case> cases = {
      {"AsString", {Tensor::Scalar(1)}, {{"width", 900'000'000}}},
      {"RegexReplace", {megabyte, Text(""), megabyte}, {}},
      {"StringJoin", {megabyte, Tensor::Vector(Texts(1000))}, {}},
      {"StringNGrams",
       {megabyte.View({1}), Longs({0, 1})},
       {{"separator", ""},
        {"ngram_widths", std::vector<int64_t>{1000}},
        {"left_pad", ""},
        {"right_pad", ""},
        {"pad_width", -1},
        {"preserve_short_sequences", false}}},
  };
  for (const Case& test : cases) {
    EXPECT_THAT(RunOp(test.op, test.inputs, test.attrs, {.max_memory = 16 << 20}).status(),
                IsError(StatusCode::kResourceExhausted))
        << test.op;
  }
}

TEST(TextOps, AnEncodingCannotNameAFile) {
  EXPECT_THAT(RunOp("UnicodeDecode", {Text("a")}, {{"input_encoding", "../table"}}).status(),
              IsError(StatusCode::kInvalidArgument, "is not known"));
}

}  // namespace
}  // namespace runnel
