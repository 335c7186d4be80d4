// Input pipelines: those that tf.data exported, and ones built here.
//
//   runnel::Dataset batches = runnel::Dataset::Range(10).Batch(4).Rebatch({1, 2});
//   for (const absl::StatusOr<runnel::Element>& element : batches) {
//     if (!element.ok()) return element.status();
//     ...
//   }
//
// Building never fails: a wrong argument is the error of the first call that needs the dataset.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/graph_builder.h"
#include "runnel/model.h"
#include "runnel/options.h"
#include "runnel/tensor.h"

namespace runnel {

struct RowOptions;

// One tensor for each component.
using Element = std::vector<Tensor>;

inline constexpr int64_t kInfiniteCardinality = -1;
inline constexpr int64_t kUnknownCardinality = -2;
// As a number of parallel calls or a buffer's size: Runnel chooses.
inline constexpr int64_t kAutotune = -1;

// A component as plain tensors. A pipeline carries a ragged or a sparse one as a variant.
struct Unpacked {
  enum class Kind : uint8_t { kDense, kRagged, kSparse };

  Kind kind = Kind::kDense;
  // The tensor itself; the values and then the row splits, outermost first; or the indices, the values and
  // the dense shape. That is the order in which TensorFlow makes them a signature's inputs.
  std::vector<Tensor> parts;
};

struct ComponentType {
  DType dtype = DType::kInvalid;
  Shape shape = Shape::UnknownRank();
  std::string name = {};  // Where the pipeline records one, as tf.data's save does for a dictionary.
};

// Says which component of a pipeline's elements fills an input: by its index from 0, or by its name.
struct InputBinding {
  std::string input;
  std::variant<int, std::string> component;
};

// The component for each input: the one that `bindings` gives, the one of the input's name, or the only one
// whose dtype and shape fit. Order never decides. If that leaves a choice, the error lists it as bindings,
// each after `flag`.
RUNNEL_API absl::StatusOr<std::vector<int>> BindInputs(const std::vector<TensorInfo>& inputs,
                                                       const std::vector<ComponentType>& components,
                                                       const std::vector<InputBinding>& bindings = {},
                                                       std::string_view flag = "");

// A stage of a pipeline, and those that it reads.
struct StageInfo {
  std::string kind;       // "Batch".
  std::string arguments;  // Its short ones: "batch_size=4".
  std::vector<ComponentType> types;
  int64_t cardinality = kUnknownCardinality;
  std::vector<StageInfo> inputs;
};

// One pass over a dataset, for one thread at a time. Destroying it stops the work that it does ahead.
class RUNNEL_API Iterator {
 public:
  class Impl;
  explicit Iterator(std::unique_ptr<Impl> impl);
  Iterator(Iterator&& other) noexcept;
  Iterator& operator=(Iterator&& other) noexcept;
  ~Iterator();

  // The next element, or nothing at the end. After an element's error it goes on with the following one;
  // after a cancellation or a deadline it goes on where it was.
  absl::StatusOr<std::optional<Element>> Next(const RunOptions& run = {});

  std::vector<ComponentType> types() const;
  absl::StatusOr<Unpacked> Unpack(const Tensor& component) const;

  // Its position, with everything that is buffered, as bytes. Any iterator over the same pipeline can go on
  // from them, in any process and with any options. They hold the streams of its functions' random ops, and
  // the variables and tables of functions that write to them.
  absl::StatusOr<std::string> Save(const RunOptions& run = {});
  // Damaged bytes are DATA_LOSS. Another pipeline's are FAILED_PRECONDITION, and so is a position in a file
  // that has changed. The iterator is then unchanged.
  absl::Status Restore(std::string_view state, const RunOptions& run = {});
  // The same in a file, which appears whole or not at all.
  absl::Status SaveToFile(const std::string& path, const RunOptions& run = {});
  absl::Status RestoreFromFile(const std::string& path, const RunOptions& run = {});

 private:
  std::unique_ptr<Impl> impl_;
};

// Turns an iterator's elements into a plan's feeds, by the rules of BindInputs. A ragged or sparse component
// fills several inputs, NAME, NAME_1 and so on, and is bound as the first of them.
class RUNNEL_API Feeder {
 public:
  // The iterator must outlive it. Where there is a variant, only the first element shows what fits.
  static absl::StatusOr<Feeder> Create(std::vector<TensorInfo> inputs, Iterator& iterator,
                                       std::vector<InputBinding> bindings = {}, std::string flag = "");

  // One for each input, or nothing at the end. If `ahead` is a plan on an accelerator, this also reads the
  // element after, which is then uploaded while the plan runs on this one.
  absl::StatusOr<std::optional<Element>> Next(const RunOptions& run = {}, const Plan* ahead = nullptr);
  // The component that fills each input. Empty until that is known.
  const std::vector<int>& components() const { return components_; }

 private:
  Feeder() = default;
  absl::Status Bind(const Element& first);
  absl::StatusOr<std::optional<Element>> Read(const RunOptions& run);

  std::vector<TensorInfo> inputs_;
  Iterator* iterator_ = nullptr;
  std::optional<absl::StatusOr<std::optional<Element>>> read_ahead_;
  std::vector<ComponentType> types_;
  std::vector<InputBinding> bindings_;
  std::string flag_;
  std::vector<int> components_;
  std::vector<int> parts_;  // Of those components, or -1 for one as it is.
};

// An immutable recipe, and a cheap, thread-safe handle. Its copies share what passes share: a shuffle's
// sequence of seeds, and a cache in memory. A dataset built from it starts those afresh.
class RUNNEL_API Dataset {
 public:
  class Impl;
  class Cursor;

  // The GraphDef that DatasetToGraphV2 wrote.
  static absl::StatusOr<Dataset> Load(const std::string& path, const SessionOptions& options = {},
                                      const RunOptions& run = {});
  // The same from a model that IsPipeline.
  static absl::StatusOr<Dataset> FromModel(const Model& model, const RunOptions& run = {});
  static bool IsPipeline(const Model& model);

  // Sources. The stages are tf.data's of the same names, and so is their order under a seed.
  static Dataset Range(int64_t stop) { return Range(0, stop); }
  static Dataset Range(int64_t start, int64_t stop, int64_t step = 1);
  static Dataset FromTensors(Element element);
  static Dataset FromSlices(Element tensors);  // Each row along the first axis.
  // `compression` is "", "GZIP" or "ZLIB".
  static Dataset TextLines(const std::vector<std::string>& paths, const std::string& compression = "");
  static Dataset TfRecords(const std::vector<std::string>& paths, const std::string& compression = "");
  // Batches of the rows of tables, records or folders, by the rules of rows.h: a component for each input,
  // and then one of text for each kept column. Each bad row is an error, which comes before the rest of its
  // batch.
  static Dataset Rows(const std::vector<std::string>& paths, const std::vector<TensorInfo>& inputs,
                      const RowOptions& options);
  static Dataset Zip(const std::vector<Dataset>& inputs);

  Dataset Batch(int64_t size, bool drop_remainder = false) const;
  // Pads each axis to the batch's longest, with zeros or empty strings.
  Dataset PaddedBatch(int64_t size, bool drop_remainder = false) const;
  // Cuts and joins batches into ones of each size in turn. One that lies within an input batch is not copied.
  Dataset Rebatch(const std::vector<int64_t>& sizes, bool drop_remainder = false) const;
  Dataset Unbatch() const;
  Dataset Take(int64_t count) const;
  Dataset Skip(int64_t count) const;
  Dataset Repeat(int64_t count = kInfiniteCardinality) const;
  Dataset Concatenate(const Dataset& next) const;
  Dataset Shard(int64_t shards, int64_t index) const;
  // One rank's part, such that all the ranks together read each row once: some of the files, where there are
  // enough and the stages allow it, or else every `ranks`th element. What draws random numbers before that
  // division, and has no seed, gets a fixed one.
  Dataset Share(int64_t rank, int64_t ranks) const;
  // The same with each batch cut into one for each rank. The last parts may be short or empty.
  Dataset ShareOfBatches(int64_t rank, int64_t ranks) const;
  // Each pass has a new order. Without a seed, the orders cannot be predicted.
  Dataset Shuffle(int64_t buffer_size, std::optional<int64_t> seed = std::nullopt) const;
  // In memory, or in files whose names begin with `prefix`.
  Dataset Cache(const std::string& prefix = "") const;
  Dataset Prefetch(int64_t buffer_size = kAutotune) const;

  // `function` takes an element's components and returns the new one, in one of two ways:
  //   - as Exprs (graph_builder.h), returning an Expr or a std::tuple of them: it is traced into a graph,
  //     which is fused with its neighbours and runs on whole batches where it can;
  //   - as plain scalars, returning a scalar: it is called for each element.
  // With `parallel_calls`, or kAutotune, it runs on several threads at once. The order stays.
  template <class F>
  Dataset Map(F function, int64_t parallel_calls = 0) const {
    return MapWith(Wrap(std::function(std::move(function))), parallel_calls);
  }
  // The same for a function that returns Expr<bool> or bool.
  template <class F>
  Dataset Filter(F predicate) const {
    return FilterWith(Wrap(std::function(std::move(predicate))));
  }

  // A function of whole tensors, with the types of what it returns. An exception becomes an UNKNOWN error.
  struct Lambda {
    std::function<absl::StatusOr<Element>(std::span<const Tensor>)> call;
    std::vector<ComponentType> types;
  };
  Dataset MapWith(Lambda function, int64_t parallel_calls = 0) const;
  Dataset MapWith(GraphFunction function, int64_t parallel_calls = 0) const;
  Dataset FilterWith(Lambda predicate) const;
  Dataset FilterWith(GraphFunction predicate) const;

  // The same recipe in a session with these options, which the datasets built from it inherit.
  Dataset WithOptions(SessionOptions options) const;

  // The number of elements, kInfiniteCardinality or kUnknownCardinality, without iterating.
  absl::StatusOr<int64_t> Cardinality() const;
  absl::StatusOr<StageInfo> Describe() const;

  absl::StatusOr<Iterator> Iterate() const;
  // A new pass, for range-for. An error is the pass's last item.
  Cursor begin() const;
  static std::default_sentinel_t end() { return {}; }

 private:
  explicit Dataset(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  template <class Result, SymbolType... Args>
  static GraphFunction Wrap(std::function<Result(Args...)> function) {
    return GraphFunction(std::move(function));
  }
  template <ElementType Result, class... Args>
  static Lambda Wrap(std::function<Result(Args...)> function) {
    const auto call = [function =
                           std::move(function)](std::span<const Tensor> args) -> absl::StatusOr<Element> {
      if (absl::Status fit = RequireScalars(args, {kDTypeOf<std::decay_t<Args>>...}); !fit.ok()) return fit;
      return Element{Tensor::Scalar(Call(function, args, std::index_sequence_for<Args...>()))};
    };
    return {call, {{kDTypeOf<Result>, Shape()}}};
  }
  template <class Result, class... Args, size_t... kAt>
  static Result Call(const std::function<Result(Args...)>& function, std::span<const Tensor> args,
                     std::index_sequence<kAt...> /*positions*/) {
    return function(*args[kAt].data<std::decay_t<Args>>()...);
  }
  static absl::Status RequireScalars(std::span<const Tensor> args, std::initializer_list<DType> dtypes);

  std::shared_ptr<Impl> impl_;
};

class RUNNEL_API Dataset::Cursor {
 public:
  explicit Cursor(absl::StatusOr<Iterator> iterator);

  absl::StatusOr<Element>& operator*() { return *current_; }
  Cursor& operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return !current_; }

 private:
  std::optional<Iterator> iterator_;  // Gone after an error.
  std::optional<absl::StatusOr<Element>> current_;
};

}  // namespace runnel
