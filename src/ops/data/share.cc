#include "ops/data/share.h"

#include <algorithm>

#include "core/elements.h"
#include "ops/data/graph_def.h"
#include "ops/random/counter.h"

namespace runnel::data {
namespace {

// The position of a stage's argument, or -1.
int PlaceOf(const Dataset& dataset, std::string_view argument) {
  for (const InputGroup& group : dataset.stage()->groups) {
    if (group.name == argument && group.count == 1) return group.start;
  }
  return -1;
}

// A stage's arguments, with each dataset among them rebuilt.
Element ArgumentsWithInputs(Context& context, const Dataset& dataset,
                            DatasetPtr (*rebuild)(Context&, const Dataset&)) {
  OrThrow(context.CheckInterrupt());
  Element arguments = dataset.arguments();
  for (Tensor& argument : arguments) {
    if (argument.dtype() != DType::kVariant || argument.rank() > 0) continue;
    if (const absl::StatusOr<DatasetPtr> input = DatasetOf(argument); input.ok())
      argument = DatasetTensor(rebuild(context, **input));
  }
  return arguments;
}

// Communicator must agree on the order, and so must a job that is run again, so what has no seed gets one.
DatasetPtr WithSeeds(Context& context, const Dataset& dataset) {
  Element arguments = ArgumentsWithInputs(context, dataset, WithSeeds);
  const int seed = PlaceOf(dataset, "seed"), seed2 = PlaceOf(dataset, "seed2");
  Require(seed2 >= 0 || PlaceOf(dataset, "seed_generator") < 0, dataset.stage()->op,
          " takes no seed, so ranks cannot agree on its order");
  if (seed2 >= 0 && IntAt(arguments[seed], 0) == 0 && IntAt(arguments[seed2], 0) == 0)
    arguments[seed2] = Tensor::Scalar<int64_t>(1);
  return MakeDataset(context, dataset.stage(), std::move(arguments));
}

// The same pipeline under names that make every rank draw the same numbers within its functions, in the same
// order. That is needed before a division by elements, and only there.
DatasetPtr Agreed(Context& context, const Dataset& dataset) {
  const auto stage = std::make_shared<Stage>(*dataset.stage());
  stage->name.insert(0, kAgreedPrefix);
  for (auto& [key, function] : stage->functions) {
    const auto* source = stage->attrs.Get<SourceFunction>(key);
    if (auto renamed = source != nullptr ? FunctionOf(*source, stage->name) : function->Renamed(stage->name))
      function = std::move(renamed);
  }
  return MakeDataset(context, stage, ArgumentsWithInputs(context, dataset, Agreed));
}

class Divider {
 public:
  Divider(Context& context, const Share& share) : context_(context), share_(share) {}

  DatasetPtr Divide(const Dataset& whole) const {
    const DatasetPtr own_files = ByFiles(whole);
    if (!share_.splits_batches) return own_files != nullptr ? own_files : ByElements(whole);
    return own_files != nullptr ? Split(*own_files) : ByElements(*Split(whole));
  }

 private:
  DatasetPtr After(const Dataset& input, std::string_view op, Element arguments,
                   std::span<const TensorType> types) const {
    arguments.insert(arguments.begin(), DatasetTensor(input.shared_from_this()));
    return MakeDataset(context_, op, "", std::move(arguments), TypeAttrs(types));
  }

  DatasetPtr ByElements(const Dataset& whole) const {
    return After(*Agreed(context_, whole), "ShardDataset",
                 {Tensor::Scalar(share_.ranks), Tensor::Scalar(share_.rank)}, whole.types());
  }

  // Each batch becomes one for each rank. The last of them may be short or empty.
  DatasetPtr Split(const Dataset& batches) const {
    std::vector<TensorType> types = batches.types();
    for (TensorType& type : types) {
      Require(type.shape.rank() != 0, "the elements are not batches: a component is a scalar");
      if (type.shape.has_rank()) type.shape[0] = Shape::kUnknown;
    }
    return After(batches, "RebatchDataset", {Tensor::Scalar(share_.ranks)}, types);
  }

  // Null if there are too few files, or if the ranks would then not see just what one process sees.
  DatasetPtr ByFiles(const Dataset& dataset) const {
    Element arguments = dataset.arguments();
    if (const int files = PlaceOf(dataset, "filenames"); files >= 0) {
      const int offsets = PlaceOf(dataset, "byte_offsets");
      if (arguments[files].size() < share_.ranks || (offsets >= 0 && arguments[offsets].size() > 0))
        return nullptr;
      std::vector<std::string> own;
      for (int64_t i = share_.rank; i < arguments[files].size(); i += share_.ranks)
        own.push_back(arguments[files].data<std::string>()[i]);
      arguments[files] = Tensor::Vector(own);
    } else {
      if (!TreatsElementsApart(dataset)) return nullptr;
      const bool divides_here = OpensFiles(dataset) && dataset.input().Size(context_).value() >= share_.ranks;
      const DatasetPtr input = divides_here ? ByElements(dataset.input()) : ByFiles(dataset.input());
      if (input == nullptr) return nullptr;
      arguments[0] = DatasetTensor(input);
    }
    return MakeDataset(context_, dataset.stage(), std::move(arguments));
  }

  // Whether the stage, run on each part of its input, gives between them the rows that it gives on the whole.
  static bool TreatsElementsApart(const Dataset& dataset) {
    constexpr std::string_view kKinds[] = {"Batch",
                                           "Filter",
                                           "Finalize",
                                           "FlatMap",
                                           "IgnoreErrors",
                                           "Interleave",
                                           "LegacyParallelInterleave",
                                           "Map",
                                           "MapAndBatch",
                                           "Model",
                                           "Options",
                                           "PaddedBatch",
                                           "ParallelBatch",
                                           "ParallelFilter",
                                           "ParallelInterleave",
                                           "ParallelMap",
                                           "ParseExample",
                                           "Prefetch",
                                           "Repeat",
                                           "Shuffle",
                                           "ShuffleAndRepeat",
                                           "Unbatch"};
    const int drops = PlaceOf(dataset, "drop_remainder");
    return std::count(std::begin(kKinds), std::end(kKinds), dataset.stage()->kind()) > 0 &&
           (drops < 0 || IntAt(dataset.arguments()[drops], 0) == 0);
  }

  static bool OpensFiles(const Dataset& dataset) {
    const auto* function = dataset.stage()->attrs.Get<SourceFunction>("f");
    return function != nullptr && FunctionUses(*function, [](std::string_view op) {
             return op.starts_with("TFRecordDataset") || op.starts_with("TextLineDataset") ||
                    op.starts_with("FixedLengthRecordDataset") || op.starts_with("CSVDataset");
           });
  }

  Context& context_;
  const Share share_;
};

}  // namespace

DatasetPtr ShareOf(Context& context, const Dataset& whole, const Share& share) {
  Require(share.rank >= 0 && share.rank < share.ranks, "there is no rank ", share.rank, " of ", share.ranks);
  return Divider(context, share).Divide(*WithSeeds(context, whole));
}

}  // namespace runnel::data
