// The serialized Summary messages that training graphs make for TensorBoard.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>

#include "ops/text/example_wire.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// The numbers of the fields of Summary, Summary.Value and HistogramProto.
constexpr int kValue = 1;
enum ValueField : uint8_t { kTag = 1, kSimpleValue = 2, kHistogram = 5, kTensor = 8, kMetadata = 9 };
enum HistogramField : uint8_t { kFirstStatistic = 1, kBucketLimits = 6, kBuckets = 7 };

// One field of a message. Its number is below 16, so its tag is one byte.
std::string Field(int number, std::string_view bytes, WireReader::Type type = WireReader::kDelimited) {
  std::string field(1, static_cast<char>(WireReader::Tag(number, type)));
  if (type == WireReader::kDelimited) {
    size_t size = bytes.size();
    for (; size >= 0x80; size >>= 7) field += static_cast<char>(size | 0x80);
    field += static_cast<char>(size);
  }
  return field.append(bytes);
}

template <class T>
std::string_view BytesOf(const T* numbers, size_t count = 1) {
  return {reinterpret_cast<const char*>(numbers), count * sizeof(T)};
}

std::string TaggedValue(std::string_view tag, std::string_view fields) {
  return Field(kValue, Cat(tag.empty() ? "" : Field(kTag, tag), fields));
}

struct Summary {
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  static void Grad(Backward& /*backward*/) {}
};

struct ScalarSummary : Summary {
  static ScalarSummary Parse(NodeSpec& node) {
    node.Expect(1, kReal | kHalves);
    return {};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& tags, const Tensor& values, Tensor& out) {
    if (tags.shape() != values.shape()) {
      return Invalid("tags and values must have one shape, but are ", tags.shape(), " and ", values.shape());
    }
    for (int64_t i = 0; i < tags.size(); ++i) {
      const auto value = static_cast<float>(RealAt(values, i));
      *out.mutable_data<std::string>() += TaggedValue(
          tags.data<std::string>()[i], Field(kSimpleValue, BytesOf(&value), WireReader::kFixed32));
    }
    return absl::OkStatus();
  }
};

struct HistogramSummary : Summary {
  std::vector<double> limits;  // Each bucket's upper one.

  static HistogramSummary Parse(NodeSpec& node) {
    node.Expect(1, kReal | kHalves);
    std::vector<double> limits = {-DBL_MAX, 0, DBL_MAX};
    double limit = 1e-12;
    while (limit < 1e20) {
      limits.insert(limits.end(), {-limit, limit});
      limit *= 1.1;
    }
    std::sort(limits.begin(), limits.end());
    return {{}, limits};
  }

  // A run of empty buckets becomes one.
  std::string EncodeBuckets(const std::vector<double>& counts) const {
    std::vector<double> kept_limits;
    std::vector<double> kept_counts;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0 && i + 1 < counts.size() && counts[i + 1] == 0) continue;
      kept_limits.push_back(limits[i]);
      kept_counts.push_back(counts[i]);
    }
    return Field(kBucketLimits, BytesOf(kept_limits.data(), kept_limits.size())) +
           Field(kBuckets, BytesOf(kept_counts.data(), kept_counts.size()));
  }

  absl::Status Run(Context& /*context*/, const Tensor& tags, const Tensor& values, Tensor& out) const {
    ASSIGN_OR_RETURN(const std::string_view tag, ScalarString(tags, "tag"));
    std::vector<double> counts(limits.size());
    double least = DBL_MAX;
    double most = -DBL_MAX;
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < values.size(); ++i) {
      const double value = RealAt(values, i);
      if (!std::isfinite(value)) return Invalid("the values of histogram ", Quoted(tag), " hold ", value);
      ++counts[std::upper_bound(limits.begin(), limits.end() - 1, value) - limits.begin()];
      least = std::min(least, value);
      most = std::max(most, value);
      sum += value;
      squares += value * value;
    }
    std::string histogram;
    int number = kFirstStatistic;
    for (const double statistic : {least, most, static_cast<double>(values.size()), sum, squares}) {
      if (statistic != 0) histogram += Field(number, BytesOf(&statistic), WireReader::kFixed64);
      ++number;
    }
    *out.mutable_data<std::string>() = TaggedValue(tag, Field(kHistogram, histogram + EncodeBuckets(counts)));
    return absl::OkStatus();
  }
};

// Inputs: a tag, a serialized tensor and serialized metadata.
struct TensorSummary : Summary {
  static TensorSummary Parse(NodeSpec& node) {
    for (int i = 0; i < node.input_count(); ++i) node.Expect(i, DType::kString);
    return {};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& tags, const Tensor& tensors,
                          const Tensor& metadata, Tensor& out) {
    ASSIGN_OR_RETURN(const std::string_view tag, ScalarString(tags, "tag"));
    ASSIGN_OR_RETURN(const std::string_view tensor, ScalarString(tensors, "the serialized tensor"));
    ASSIGN_OR_RETURN(const std::string_view about, ScalarString(metadata, "serialized_summary_metadata"));
    *out.mutable_data<std::string>() = TaggedValue(tag, Field(kTensor, tensor) + Field(kMetadata, about));
    return absl::OkStatus();
  }
};

// Messages merge by following each other, so all there is to do is to check them.
struct MergeSummary : Summary {
  static absl::Status CheckTags(std::string_view summary, std::set<std::string_view>& seen) {
    uint64_t field = 0;
    std::string_view bytes;
    WireReader values(summary);
    bool malformed = false;
    while (!malformed && values.Next(field, bytes)) {
      if (field != WireReader::Tag(kValue, WireReader::kDelimited)) continue;
      WireReader value(bytes);
      while (value.Next(field, bytes)) {
        if (field != WireReader::Tag(kTag, WireReader::kDelimited) || bytes.empty()) continue;
        if (!seen.insert(bytes).second) return Invalid("two summaries have the tag ", Quoted(bytes));
      }
      malformed = value.failed();
    }
    if (malformed || values.failed()) return Invalid(Quoted(summary), " is not a serialized Summary");
    return absl::OkStatus();
  }
  static absl::Status Run(Context& context, Inputs inputs, Tensor& out) {
    std::set<std::string_view> seen;
    TextBudget budget(context);
    for (const Tensor& input : inputs) {
      for (const std::string& summary : input.values<std::string>()) {
        RETURN_IF_ERROR(CheckTags(summary, seen));
        RETURN_IF_ERROR(budget.Take(std::ssize(summary)));
        *out.mutable_data<std::string>() += summary;
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSummaryOps(OpRegistry& ops) {
  ops.Host<ScalarSummary>("ScalarSummary");
  ops.Host<HistogramSummary>("HistogramSummary");
  ops.Host<MergeSummary>("MergeSummary");
  ops.Private<TensorSummary>("SummarizeTensor");
}

}  // namespace runnel
