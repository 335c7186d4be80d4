// The public Dataset's stages. Each makes the op that tf.data would.
#include "api/dataset_impl.h"
#include "api/trace.h"
#include "core/elements.h"
#include "ops/data/pipeline.h"
#include "ops/data/share.h"
#include "rows/stage.h"

namespace runnel {
namespace {

using data::DatasetPtr;
using Types = std::vector<TensorType>;
using ImplPtr = std::shared_ptr<Dataset::Impl>;

// One op, with the arguments that follow its input dataset.
struct StageCall {
  std::string_view op;
  Element args = {};
  std::optional<Types> types = {};  // Without them, its input's.
  std::vector<Attrs::Entry> attrs = {};
  data::Functions functions = {};
};

DatasetPtr Make(Context& context, StageCall call) {
  const Attrs declared = data::TypeAttrs(*call.types);
  call.attrs.insert(call.attrs.end(), declared.entries().begin(), declared.entries().end());
  return data::MakeDataset(context, call.op, "", std::move(call.args), Attrs(std::move(call.attrs)),
                           std::move(call.functions));
}

ImplPtr Source(std::function<StageCall(Context&)> describe, SessionOptions options = {}) {
  const auto recipe = [describe = std::move(describe)](Context& context) {
    return Make(context, describe(context));
  };
  return std::make_shared<Dataset::Impl>(recipe, std::move(options));
}

ImplPtr Source(const StageCall& call) {
  return Source([call](Context& /*context*/) { return call; });
}

// `describe` is given the types of the input's components.
ImplPtr After(const ImplPtr& input, std::function<StageCall(Context&, Types)> describe) {
  return Source(
      [input, describe = std::move(describe)](Context& context) {
        const DatasetPtr made = input->Make(context);
        StageCall call = describe(context, made->types());
        call.args.insert(call.args.begin(), data::DatasetTensor(made));
        if (!call.types) call.types = made->types();
        return call;
      },
      input->options());
}

// `reshape` gives each component's new shape.
ImplPtr After(const ImplPtr& input, const StageCall& call,
              const std::function<Shape(const Shape&)>& reshape = {}) {
  return After(input, [=](Context& /*context*/, Types types) {
    for (TensorType& type : types) type.shape = reshape ? reshape(type.shape) : type.shape;
    return StageCall{call.op, call.args, std::move(types), call.attrs};
  });
}

ImplPtr Divided(const ImplPtr& whole, const data::Share& share) {
  const auto recipe = [=](Context& context) { return data::ShareOf(context, *whole->Make(context), share); };
  return std::make_shared<Dataset::Impl>(recipe, whole->options());
}

Shape RowShape(const Shape& batch) { return batch.rank() > 0 ? SubShape(batch, 1) : Shape::UnknownRank(); }

// A size is declared only where every batch has it.
Shape BatchShape(int64_t size, bool drop_remainder, const Shape& row) {
  return Concatenate({drop_remainder && size >= 0 ? size : Shape::kUnknown}, row);
}

Types ComponentTypesOf(const Element& tensors) {
  Types types;
  for (const Tensor& tensor : tensors) types.push_back({tensor.dtype(), tensor.shape()});
  return types;
}

StageCall Files(std::string_view op, const std::vector<std::string>& paths, const std::string& compression) {
  return {op, {Tensor::Vector(paths), Tensor::Scalar(compression), Tensor::Scalar<int64_t>(0)}, Types()};
}

Types ComponentTypesOf(const Dataset::Lambda& lambda) {
  Types types;
  for (const ComponentType& type : lambda.types) types.push_back({type.dtype, type.shape});
  return types;
}

// Later stages are planned on the declared types, so the lambda is held to them.
std::shared_ptr<const data::Function> Checked(const Dataset::Lambda& lambda) {
  return std::make_shared<data::Function>(
      data::Function::Native([call = lambda.call, types = ComponentTypesOf(lambda)](
                                 std::span<const Tensor> args) -> absl::StatusOr<Element> {
        ASSIGN_OR_RETURN(Element results, call(args));
        RETURN_IF_ERROR(Within("the function's result", data::CheckElement(results, types)));
        return results;
      }));
}

StageCall MapCall(std::shared_ptr<const data::Function> function, Types types, int64_t parallel_calls) {
  StageCall call{
      "MapDataset", {}, std::move(types), {{"preserve_cardinality", true}}, {{"f", std::move(function)}}};
  if (parallel_calls != 0) {
    call.op = "ParallelMapDatasetV2";
    call.args = {Tensor::Scalar(parallel_calls)};
  }
  return call;
}

}  // namespace

Dataset Dataset::Range(int64_t start, int64_t stop, int64_t step) {
  return Dataset(Source({"RangeDataset",
                         {Tensor::Scalar(start), Tensor::Scalar(stop), Tensor::Scalar(step)},
                         Types{{DType::kInt64, Shape()}}}));
}

Dataset Dataset::FromTensors(Element element) {
  Types types = ComponentTypesOf(element);
  return Dataset(Source({"TensorDataset", std::move(element), std::move(types)}));
}

Dataset Dataset::FromSlices(Element tensors) {
  Types types = ComponentTypesOf(tensors);
  for (TensorType& type : types) type.shape = RowShape(type.shape);
  return Dataset(Source({"TensorSliceDataset", std::move(tensors), std::move(types)}));
}

Dataset Dataset::TextLines(const std::vector<std::string>& paths, const std::string& compression) {
  return Dataset(Source(Files("TextLineDataset", paths, compression)));
}

Dataset Dataset::TfRecords(const std::vector<std::string>& paths, const std::string& compression) {
  return Dataset(Source(Files("TFRecordDataset", paths, compression)));
}

Dataset Dataset::Rows(const std::vector<std::string>& paths, const std::vector<TensorInfo>& inputs,
                      const RowOptions& options) {
  const auto recipe = [=](Context& context) {
    return rows::MakeRowDataset(context, {OrThrow(rows::ListInputs(paths, options.format)), inputs, options});
  };
  return Dataset(std::make_shared<Impl>(recipe, SessionOptions()));
}

Dataset Dataset::Zip(const std::vector<Dataset>& inputs) {
  const auto describe = [inputs](Context& context) {
    StageCall call{"ZipDataset", {}, Types()};
    for (const Dataset& input : inputs) {
      const DatasetPtr made = input.impl_->Make(context);
      call.args.push_back(data::DatasetTensor(made));
      call.types->insert(call.types->end(), made->types().begin(), made->types().end());
    }
    return call;
  };
  return Dataset(Source(describe, inputs.empty() ? SessionOptions() : inputs[0].impl_->options()));
}

Dataset Dataset::Batch(int64_t size, bool drop_remainder) const {
  return Dataset(After(impl_, {"BatchDatasetV2", {Tensor::Scalar(size), Tensor::Scalar(drop_remainder)}},
                       [=](const Shape& row) { return BatchShape(size, drop_remainder, row); }));
}

Dataset Dataset::PaddedBatch(int64_t size, bool drop_remainder) const {
  return Dataset(After(impl_, [=](Context& context, Types types) {
    Element args = {Tensor::Scalar(size)}, padding;
    std::vector<DType> dtypes;
    for (TensorType& type : types) {
      Require(type.shape.has_rank(), "a padded batch needs the rank of each component");
      args.push_back(IntVector(DType::kInt64, type.shape.dims()));
      padding.push_back(OrThrow(context.Zeros(type.dtype, {})));
      dtypes.push_back(type.dtype);
      type.shape = BatchShape(size, drop_remainder, type.shape);
    }
    args.insert(args.end(), padding.begin(), padding.end());
    args.push_back(Tensor::Scalar(drop_remainder));
    return StageCall{"PaddedBatchDatasetV2",
                     args,
                     types,
                     {{"N", static_cast<int64_t>(dtypes.size())}, {"Toutput_types", dtypes}}};
  }));
}

Dataset Dataset::Rebatch(const std::vector<int64_t>& sizes, bool drop_remainder) const {
  return Dataset(After(impl_, {"RebatchDatasetV2", {Tensor::Vector(sizes), Tensor::Scalar(drop_remainder)}},
                       [=](const Shape& batch) {
                         return BatchShape(sizes.size() == 1 ? sizes[0] : Shape::kUnknown, drop_remainder,
                                           RowShape(batch));
                       }));
}

Dataset Dataset::Unbatch() const { return Dataset(After(impl_, {"UnbatchDataset"}, RowShape)); }
Dataset Dataset::Take(int64_t count) const {
  return Dataset(After(impl_, {"TakeDataset", {Tensor::Scalar(count)}}));
}
Dataset Dataset::Skip(int64_t count) const {
  return Dataset(After(impl_, {"SkipDataset", {Tensor::Scalar(count)}}));
}
Dataset Dataset::Repeat(int64_t count) const {
  return Dataset(After(impl_, {"RepeatDataset", {Tensor::Scalar(count)}}));
}

Dataset Dataset::Concatenate(const Dataset& next) const {
  return Dataset(After(impl_, [second = next.impl_](Context& context, Types types) {
    const DatasetPtr made = second->Make(context);
    for (size_t i = 0; i < std::min(types.size(), made->types().size()); ++i) {
      types[i].shape = Relax(types[i].shape, made->types()[i].shape);
    }
    return StageCall{"ConcatenateDataset", {data::DatasetTensor(made)}, types};
  }));
}

Dataset Dataset::Shard(int64_t shards, int64_t index) const {
  return Dataset(After(impl_, {"ShardDataset", {Tensor::Scalar(shards), Tensor::Scalar(index)}}));
}

Dataset Dataset::Share(int64_t rank, int64_t ranks) const {
  return Dataset(Divided(impl_, {rank, ranks, false}));
}

Dataset Dataset::ShareOfBatches(int64_t rank, int64_t ranks) const {
  return Dataset(Divided(impl_, {rank, ranks, true}));
}

Dataset Dataset::Shuffle(int64_t buffer_size, std::optional<int64_t> seed) const {
  // What tf.data pairs a seed with when no global one is set. Two zeros mean no seed.
  constexpr int64_t kDefaultGraphSeed = 87654321;
  return Dataset(After(impl_, {"ShuffleDataset",
                               {Tensor::Scalar(buffer_size), Tensor::Scalar(seed ? kDefaultGraphSeed : 0),
                                Tensor::Scalar(seed.value_or(0))}}));
}

Dataset Dataset::Cache(const std::string& prefix) const {
  return Dataset(After(impl_, {"CacheDataset", {Tensor::Scalar(prefix)}}));
}

Dataset Dataset::Prefetch(int64_t buffer_size) const {
  return Dataset(After(impl_, {"PrefetchDataset", {Tensor::Scalar(buffer_size)}}));
}

Dataset Dataset::MapWith(Lambda function, int64_t parallel_calls) const {
  return Dataset(
      After(impl_, [=, function = std::move(function)](Context& /*context*/, const Types& /*given*/) {
        return MapCall(Checked(function), ComponentTypesOf(function), parallel_calls);
      }));
}

Dataset Dataset::MapWith(GraphFunction function, int64_t parallel_calls) const {
  return Dataset(
      After(impl_, [=, recipe = Trace::RecipeOf(std::move(function))](Context& context, Types given) {
        bool is_pure = false;
        Types types = OrThrow(data::Function(recipe).ResultTypes(context, std::move(given), {}, &is_pure));
        const data::StateUse use{.draws = !is_pure, .has_seeds = !is_pure};
        return MapCall(std::make_shared<data::Function>(recipe, use), std::move(types), parallel_calls);
      }));
}

Dataset Dataset::FilterWith(Lambda predicate) const {
  return Dataset(
      After(impl_, [predicate = std::move(predicate)](Context& /*context*/, const Types& /*given*/) {
        return StageCall{.op = "FilterDataset", .functions = {{"predicate", Checked(predicate)}}};
      }));
}

Dataset Dataset::FilterWith(GraphFunction predicate) const {
  return Dataset(After(
      impl_, [recipe = Trace::RecipeOf(std::move(predicate))](Context& /*context*/, const Types& /*given*/) {
        return StageCall{.op = "FilterDataset",
                         .functions = {{"predicate", std::make_shared<data::Function>(recipe)}}};
      }));
}

Dataset Dataset::WithOptions(SessionOptions options) const {
  const auto recipe = [input = impl_](Context& context) { return input->Make(context); };
  return Dataset(std::make_shared<Impl>(recipe, std::move(options)));
}

absl::Status Dataset::RequireScalars(std::span<const Tensor> args, std::initializer_list<DType> dtypes) {
  Types types;
  for (DType dtype : dtypes) types.push_back({dtype, Shape()});
  return Within("the function's arguments", data::CheckElement(args, types));
}

}  // namespace runnel
