// The two core ops behind every parser of examples. Each takes one serialized message or a vector of them.
//
// The attributes "sparse_keys", "sparse_types", "dense_keys", "dense_types", "dense_shapes", "ragged_keys",
// "ragged_value_types" and "ragged_split_types" say what to read. The outputs are in TensorFlow's order.
#include <algorithm>
#include <numeric>

#include "core/hash_map.h"
#include "core/parallel.h"
#include "core/prefetch.h"
#include "ops/array/ragged/splits.h"
#include "ops/text/example_wire.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// After a shuffle, records lie all over memory, and often in another thread's cache.
constexpr int64_t kLookAhead = 4;
void Prefetch(std::string_view record) {
  constexpr size_t kMostBytes = 512;
  PrefetchBytes(record.data(), std::min(record.size(), kMostBytes));
}

constexpr DTypeSet kFeatureTypes = DType::kFloat32 | DType::kInt64 | DType::kString;
constexpr int64_t kUnknown = Shape::kUnknown;

enum class Layout : uint8_t { kSparse, kDense, kPadded, kRagged };

struct Feature {
  std::string key;
  DType dtype;
  Layout layout;
  int slot;      // Features with one key share one.
  int position;  // Among the sparse, the dense and padded, or the ragged features.
  Shape shape;   // Of a dense value, or of one step of a padded one.
  int64_t size;  // The elements of that shape.
  DType splits_dtype;
  std::array<int, 3> outputs;  // In the order of TensorFlow's lists for its layout.

  absl::Status Fault(int64_t example, const absl::Status& cause) const {
    return Within(Cat("feature ", Quoted(key), " of example ", example), cause);
  }
  absl::Status WrongCount(int64_t count) const {
    return Invalid("its ", count, " values do not fit the shape ", shape);
  }
};

// What to read from messages, and where each of the outputs goes.
class Schema {
 public:
  // Feature lists give their dense features' lengths too, and a second set of splits for ragged ones.
  Schema(NodeSpec& node, FeatureMap map) : map_(map) {
    const bool lists = map == FeatureMap::kFeatureLists;
    node.Expect(0, DType::kString);
    const std::span<Feature> sparse = Read(node, Layout::kSparse, "sparse_keys", "sparse_types");
    Declare(node, sparse, 0, DType::kInt64);
    Declare(node, sparse, 1, &Feature::dtype);
    Declare(node, sparse, 2, DType::kInt64);
    const std::span<Feature> dense = Read(node, Layout::kDense, "dense_keys", "dense_types");
    ReadShapes(node, dense);
    Declare(node, dense, 0, &Feature::dtype);
    if (lists) Declare(node, dense, 1, DType::kInt64);
    const std::span<Feature> ragged = Read(node, Layout::kRagged, "ragged_keys", "ragged_value_types");
    const auto& split_types = node.Get<std::vector<DType>>("ragged_split_types");
    Require(split_types.size() == ragged.size(), "each ragged feature needs one type of row splits");
    for (Feature& feature : ragged) {
      feature.splits_dtype = split_types[feature.position];
      Require(kIndices.contains(feature.splits_dtype), "row splits cannot be ", feature.splits_dtype);
    }
    Declare(node, ragged, 0, &Feature::dtype);
    for (int part = 1; part <= (lists ? 2 : 1); ++part) Declare(node, ragged, part, &Feature::splits_dtype);
    if (output_count_ == 0) node.NoOutputs();
  }

  const std::vector<Feature>& features() const { return features_; }
  int64_t slot_count() const { return std::ssize(slots_); }
  int output_count() const { return output_count_; }

  // Sets found[slot] to the value of each key in the message, and the others to a null view. Of two entries
  // with one key, the later counts.
  absl::Status Locate(std::string_view message, int64_t example, std::string_view* found) const {
    std::fill_n(found, slot_count(), std::string_view());
    const bool parsed = ForEachEntry(message, map_, [&](std::string_view key, std::string_view value) {
      if (const auto slot = slots_.find(key); slot != slots_.end()) found[slot->second] = value;
    });
    if (parsed) return absl::OkStatus();
    return Invalid("example ", example, ", ", Quoted(message), ", is not a serialized ",
                   map_ == FeatureMap::kFeatures ? "Example" : "SequenceExample");
  }

 private:
  // The span lasts until the next call.
  std::span<Feature> Read(const NodeSpec& node, Layout layout, std::string_view keys_attr,
                          std::string_view types_attr) {
    const auto& keys = node.Get<std::vector<std::string>>(keys_attr);
    const auto& dtypes = node.Get<std::vector<DType>>(types_attr);
    Require(keys.size() == dtypes.size(), "there are ", keys.size(), " ", keys_attr, ", but ", dtypes.size(),
            " ", types_attr);
    for (int i = 0; i < std::ssize(keys); ++i) {
      Require(kFeatureTypes.contains(dtypes[i]), "feature ", Quoted(keys[i]), " must be ",
              kFeatureTypes.ToString(), ", not ", dtypes[i]);
      const int slot = slots_.try_emplace(keys[i], static_cast<int>(slots_.size())).first->second;
      features_.push_back({keys[i], dtypes[i], layout, slot, i});
    }
    return std::span(features_).last(keys.size());
  }

  void ReadShapes(const NodeSpec& node, std::span<Feature> dense) const {
    const auto& shapes = node.Get<std::vector<Shape>>("dense_shapes");
    Require(shapes.size() == dense.size(), "there are ", dense.size(), " dense features, but ", shapes.size(),
            " shapes");
    for (Feature& feature : dense) {
      const Shape& shape = shapes[feature.position];
      const bool padded = map_ == FeatureMap::kFeatures && shape.rank() > 0 && !Known(shape[0]);
      if (padded) feature.layout = Layout::kPadded;
      feature.shape = padded ? SubShape(shape, 1) : shape;
      feature.size = feature.shape.num_elements();
      Require(feature.size >= (padded ? 1 : 0), "feature ", Quoted(feature.key), " cannot have shape ",
              shape);
    }
  }

  // `dtype` is one for all the features, or a member of each.
  template <class Type>
  void Declare(NodeSpec& node, std::span<Feature> features, int part, Type dtype) {
    for (Feature& feature : features) {
      if constexpr (std::is_same_v<Type, DType>) {
        node.Output(dtype);
      } else {
        node.Output(feature.*dtype);
      }
      feature.outputs[part] = output_count_++;
    }
  }

  FeatureMap map_;
  std::vector<Feature> features_;
  HashMap<std::string, int> slots_;
  int output_count_ = 0;
};

absl::Status CheckBatch(const Shape& serialized) {
  if (serialized.rank() <= 1) return absl::OkStatus();
  return Invalid("serialized must be a scalar or a vector, but has shape ", serialized);
}

// Room for views into the messages, within the budget.
absl::StatusOr<Tensor> AllocateViews(Context& context, int64_t count) {
  return context.Allocate(DType::kUInt8, {count, sizeof(std::string_view)});
}

// The shapes of the indices, values and dense shape of a sparse tensor with `axes` more than the batch.
void InferSparse(const Feature& feature, const Shape& batch, int axes, std::vector<Shape>& shapes) {
  const int64_t rank = batch.has_rank() ? batch.rank() + axes : kUnknown;
  shapes[feature.outputs[0]] = {kUnknown, rank};
  shapes[feature.outputs[2]] = {rank};
}

// "ParseFeatures" reads an Example, or a SequenceExample's context. Its other inputs are the dense features'
// defaults, and an empty default makes a feature required.
//
// A first pass decodes the features of fixed size and counts the others; a second decodes those in place.
struct ParseFeatures {
  static constexpr bool kMakesOwnOutputs = true;
  Schema schema;
  bool is_context;           // There, a feature without a list does not count as missing.
  std::vector<int> varying;  // The features whose sizes the examples decide.

  static ParseFeatures Parse(NodeSpec& node) {
    ParseFeatures op = {Schema(node, FeatureMap::kFeatures), node.Bool("is_context")};
    const auto& dense_types = node.Get<std::vector<DType>>("dense_types");
    Require(node.input_count() == std::ssize(dense_types) + 1, "each dense feature needs a default");
    for (int i = 1; i < node.input_count(); ++i) node.Expect(i, dense_types[i - 1]);
    for (int i = 0; i < std::ssize(op.schema.features()); ++i) {
      if (op.schema.features()[i].layout != Layout::kDense) op.varying.push_back(i);
    }
    return op;
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& batch, Operands /*defaults*/) const {
    RETURN_IF_ERROR(CheckBatch(batch));
    std::vector<Shape> shapes(schema.output_count(), Shape::OfRank(1));
    for (const Feature& feature : schema.features()) {
      if (feature.layout == Layout::kSparse) {
        InferSparse(feature, batch, 1, shapes);
      } else if (feature.layout == Layout::kRagged) {
        shapes[feature.outputs[1]] = {AddDims(batch.num_elements(), 1)};
      } else {
        const Shape steps = feature.layout == Layout::kPadded ? Concatenate(batch, {kUnknown}) : batch;
        shapes[feature.outputs[0]] = Concatenate(steps, feature.shape);
      }
    }
    return shapes;
  }

  static absl::Status CheckDefault(const Feature& feature, const Tensor& fallback) {
    const bool padded = feature.layout == Layout::kPadded;
    if (padded ? fallback.size() == 1 : fallback.size() == 0 || fallback.shape() == feature.shape) {
      return absl::OkStatus();
    }
    return Invalid("the default of feature ", Quoted(feature.key), " has shape ", fallback.shape(), ", not ",
                   padded ? Shape{} : feature.shape);
  }

  absl::Status ReadDense(const Feature& feature, std::string_view bytes, const Tensor& fallback,
                         int64_t example, Tensor& out) const {
    if (is_context ? bytes.data() == nullptr : bytes.empty()) {
      if (fallback.size() == 0) return Invalid("it is required, but missing");
      CopyElements(fallback, 0, out, example * feature.size, feature.size);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const int64_t count, DecodeFeature(bytes, out, example * feature.size, feature.size));
    return count == feature.size ? absl::OkStatus() : feature.WrongCount(count);
  }

  static absl::Status Count(const Feature& feature, std::string_view bytes, int64_t& count) {
    ASSIGN_OR_RETURN(count, CountFeature(bytes, feature.dtype));
    const bool whole = feature.layout != Layout::kPadded || count % feature.size == 0;
    return whole ? absl::OkStatus() : feature.WrongCount(count);
  }

  // Makes the outputs of a varying feature, but for its values' elements. `splits` arrives as a zero and each
  // example's count, and leaves as where each example's values start.
  static absl::Status Arrange(Context& context, const Feature& feature, const Shape& batch, Tensor splits,
                              Inputs defaults, Outputs outputs) {
    const std::span<int64_t> starts = splits.mutable_values<int64_t>();
    const int64_t longest = *std::max_element(starts.begin(), starts.end());
    Tensor& first = outputs[feature.outputs[0]];
    if (feature.layout == Layout::kPadded) {
      const Shape steps = Concatenate(batch, {longest / feature.size});
      ASSIGN_OR_RETURN(first, context.Allocate(feature.dtype, Concatenate(steps, feature.shape)));
      FillElements(defaults[feature.position], first, 0, first.size());
      for (int64_t i = 0; i < std::ssize(starts); ++i) starts[i] = i * longest;
      return absl::OkStatus();
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    ASSIGN_OR_RETURN(ValuesOf(feature, outputs), context.Allocate(feature.dtype, {starts.back()}));
    if (feature.layout == Layout::kRagged) {
      ASSIGN_OR_RETURN(outputs[feature.outputs[1]],
                       NarrowSplits(context, std::move(splits), feature.splits_dtype));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(first, context.Allocate(DType::kInt64, {starts.back(), batch.rank() + 1}));
    auto* indices = first.mutable_data<int64_t>();
    if (batch.rank() == 0) {
      std::iota(indices, indices + longest, 0);
    } else {
      FillSparseIndices(starts, indices);
    }
    outputs[feature.outputs[2]] = IntVector(DType::kInt64, Concatenate(batch, {longest}).dims());
    return absl::OkStatus();
  }

  static Tensor& ValuesOf(const Feature& feature, Outputs outputs) {
    return outputs[feature.outputs[feature.layout == Layout::kSparse ? 1 : 0]];
  }

  absl::Status Run(Context& context, const Tensor& serialized, Inputs defaults, Outputs outputs) const {
    RETURN_IF_ERROR(CheckBatch(serialized.shape()));
    const std::vector<Feature>& features = schema.features();
    for (const Feature& feature : features) {
      if (feature.layout == Layout::kSparse || feature.layout == Layout::kRagged) continue;
      RETURN_IF_ERROR(CheckDefault(feature, defaults[feature.position]));
      if (feature.layout == Layout::kPadded) continue;
      ASSIGN_OR_RETURN(ValuesOf(feature, outputs),
                       context.Allocate(feature.dtype, Concatenate(serialized.shape(), feature.shape)));
    }
    const int64_t batch = serialized.size();
    const int64_t varying_count = std::ssize(varying);
    Tensor views;   // [example, varying feature]
    Tensor splits;  // [varying feature, example + 1]
    if (varying_count > 0) {
      ASSIGN_OR_RETURN(views, AllocateViews(context, batch * varying_count));
      ASSIGN_OR_RETURN(splits, context.Zeros(DType::kInt64, {varying_count, batch + 1}));
    }
    const auto view = [&](int64_t example, int64_t v) -> std::string_view& {
      return views.mutable_data<std::string_view>()[example * varying_count + v];
    };
    const auto starts = [&](int64_t v) { return splits.mutable_data<int64_t>() + v * (batch + 1); };
    const double nanoseconds_each = batch == 0 ? 0 : 50.0 + double(serialized.data<std::string>()->size());

    RETURN_IF_ERROR(TryParallelFor(context, batch, nanoseconds_each, [&](int64_t begin, int64_t end) {
      absl::InlinedVector<std::string_view, 64> found(schema.slot_count());
      for (int64_t example = begin; example < end; ++example) {
        if (example + kLookAhead < end) Prefetch(serialized.data<std::string>()[example + kLookAhead]);
        RETURN_IF_ERROR(schema.Locate(serialized.data<std::string>()[example], example, found.data()));
        int64_t v = 0;
        for (const Feature& feature : features) {
          const std::string_view bytes = found[feature.slot];
          const bool dense = feature.layout == Layout::kDense;
          const absl::Status status = dense ? ReadDense(feature, bytes, defaults[feature.position], example,
                                                        ValuesOf(feature, outputs))
                                            : Count(feature, bytes, starts(v)[example + 1]);
          if (!status.ok()) return feature.Fault(example, status);
          if (!dense) view(example, v++) = bytes;
        }
      }
      return absl::OkStatus();
    }));
    if (varying_count == 0) return absl::OkStatus();

    for (int64_t v = 0; v < varying_count; ++v) {
      RETURN_IF_ERROR(
          Arrange(context, features[varying[v]], serialized.shape(), RowOf(splits, v), defaults, outputs));
    }
    return TryParallelFor(context, batch, nanoseconds_each, [&](int64_t begin, int64_t end) {
      for (int64_t example = begin; example < end; ++example) {
        for (int64_t v = 0; v < varying_count; ++v) {
          const Feature& feature = features[varying[v]];
          const int64_t start = starts(v)[example];
          const absl::StatusOr<int64_t> count = DecodeFeature(view(example, v), ValuesOf(feature, outputs),
                                                              start, starts(v)[example + 1] - start);
          if (!count.ok()) return feature.Fault(example, count.status());
        }
      }
      return absl::OkStatus();
    });
  }
};

// One feature list over a batch: each step's serialized Feature, and how the steps and their values divide.
struct Steps {
  std::vector<std::string_view> features;
  std::vector<int64_t> of_example = {0};  // Splits of the steps.
  std::vector<int64_t> of_step = {0};     // Splits of the values.
  int64_t most_steps = 0;
  int64_t most_values = 0;

  absl::Status Append(const Feature& feature, std::string_view list) {
    WireReader reader(list);
    uint64_t tag = 0;
    std::string_view bytes;
    while (reader.Next(tag, bytes)) {
      if (tag != WireReader::Tag(1, WireReader::kDelimited)) continue;
      ASSIGN_OR_RETURN(const int64_t count, CountFeature(bytes, feature.dtype));
      if (feature.layout == Layout::kDense && count != feature.size) return feature.WrongCount(count);
      features.push_back(bytes);
      of_step.push_back(of_step.back() + count);
      most_values = std::max(most_values, count);
    }
    if (reader.failed()) return Invalid("it is malformed");
    most_steps = std::max(most_steps, std::ssize(features) - of_example.back());
    of_example.push_back(std::ssize(features));
    return absl::OkStatus();
  }

  // Dense values are padded to the most steps; the others follow each other.
  absl::Status Decode(const Feature& feature, Tensor& values) const {
    for (int64_t example = 0; example + 1 < std::ssize(of_example); ++example) {
      for (int64_t step = of_example[example]; step < of_example[example + 1]; ++step) {
        const int64_t start = feature.layout == Layout::kDense
                                  ? (example * most_steps + step - of_example[example]) * feature.size
                                  : of_step[step];
        const auto count = DecodeFeature(features[step], values, start, of_step[step + 1] - of_step[step]);
        if (!count.ok()) return feature.Fault(example, count.status());
      }
    }
    return absl::OkStatus();
  }

  void FillIndices(bool batched, int64_t* indices) const {
    for (int64_t example = 0; example + 1 < std::ssize(of_example); ++example) {
      for (int64_t step = of_example[example]; step < of_example[example + 1]; ++step) {
        for (int64_t i = 0; i < of_step[step + 1] - of_step[step]; ++i) {
          if (batched) *indices++ = example;
          *indices++ = step - of_example[example];
          *indices++ = i;
        }
      }
    }
  }

  absl::Status Emit(Context& context, const Feature& feature, const Shape& batch, Outputs outputs) const {
    const auto output = [&](int part) -> Tensor& { return outputs[feature.outputs[part]]; };
    const Shape steps = Concatenate(batch, {most_steps});
    if (feature.layout == Layout::kDense) {
      ASSIGN_OR_RETURN(output(0), context.Zeros(feature.dtype, Concatenate(steps, feature.shape)));
      ASSIGN_OR_RETURN(output(1), context.Allocate(DType::kInt64, batch));
      std::transform(of_example.begin() + 1, of_example.end(), of_example.begin(),
                     output(1).mutable_data<int64_t>(), std::minus());
      return Decode(feature, output(0));
    }
    Tensor& values = output(feature.layout == Layout::kSparse ? 1 : 0);
    ASSIGN_OR_RETURN(values, context.Allocate(feature.dtype, {of_step.back()}));
    if (feature.layout == Layout::kSparse) {
      ASSIGN_OR_RETURN(output(0), context.Allocate(DType::kInt64, {values.size(), batch.rank() + 2}));
      FillIndices(batch.rank() == 1, output(0).mutable_data<int64_t>());
      output(2) = IntVector(DType::kInt64, Concatenate(steps, {most_values}).dims());
    } else {
      ASSIGN_OR_RETURN(output(1), NarrowSplits(context, Tensor::Vector(of_example), feature.splits_dtype));
      ASSIGN_OR_RETURN(output(2), NarrowSplits(context, Tensor::Vector(of_step), feature.splits_dtype));
    }
    return Decode(feature, values);
  }
};

// "ParseFeatureLists" reads a SequenceExample's lists. The attribute "optional" says of each dense one
// whether it may be missing.
struct ParseFeatureLists {
  static constexpr bool kMakesOwnOutputs = true;
  Schema schema;
  std::vector<bool> optional;

  static ParseFeatureLists Parse(NodeSpec& node) {
    const auto& optional = node.Get<std::vector<bool>>("optional");
    Require(optional.size() == node.Get<std::vector<DType>>("dense_types").size(),
            "feature_list_dense_missing_assumed_empty needs an entry for each dense feature list");
    return {Schema(node, FeatureMap::kFeatureLists), optional};
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& batch) const {
    RETURN_IF_ERROR(CheckBatch(batch));
    std::vector<Shape> shapes(schema.output_count(), Shape::OfRank(1));
    for (const Feature& feature : schema.features()) {
      if (feature.layout == Layout::kSparse) {
        InferSparse(feature, batch, 2, shapes);
      } else if (feature.layout == Layout::kRagged) {
        shapes[feature.outputs[1]] = {AddDims(batch.num_elements(), 1)};
      } else {
        shapes[feature.outputs[0]] = Concatenate(Concatenate(batch, {kUnknown}), feature.shape);
        shapes[feature.outputs[1]] = batch;
      }
    }
    return shapes;
  }

  absl::Status Run(Context& context, const Tensor& serialized, Outputs outputs) const {
    RETURN_IF_ERROR(CheckBatch(serialized.shape()));
    const int64_t batch = serialized.size();
    const int64_t slots = schema.slot_count();
    ASSIGN_OR_RETURN(Tensor views, AllocateViews(context, batch * slots));
    auto* found = views.mutable_data<std::string_view>();
    double bytes = 0;
    for (int64_t example = 0; example < batch; ++example) {
      const std::string& message = serialized.data<std::string>()[example];
      RETURN_IF_ERROR(schema.Locate(message, example, found + example * slots));
      bytes += static_cast<double>(message.size());
    }
    const int64_t count = std::ssize(schema.features());
    return TryParallelFor(context, count, 3 * bytes / double(count + 1), [&](int64_t begin, int64_t end) {
      for (const Feature& feature : std::span(schema.features()).subspan(begin, end - begin)) {
        Steps steps;
        for (int64_t example = 0; example < batch; ++example) {
          const std::string_view list = found[example * slots + feature.slot];
          if (list.data() == nullptr && feature.layout == Layout::kDense && !optional[feature.position]) {
            return feature.Fault(example, Invalid("the list is required, but missing"));
          }
          if (absl::Status status = steps.Append(feature, list); !status.ok())
            return feature.Fault(example, status);
        }
        RETURN_IF_ERROR(steps.Emit(context, feature, serialized.shape(), outputs));
      }
      return absl::OkStatus();
    });
  }
};

}  // namespace

void RegisterFeatureOps(OpRegistry& ops) {
  ops.Private<ParseFeatures>("ParseFeatures");
  ops.Private<ParseFeatureLists>("ParseFeatureLists");
}

}  // namespace runnel
