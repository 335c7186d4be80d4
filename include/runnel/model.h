// Loading a model and running it:
//
//   absl::StatusOr<runnel::Model> model = runnel::Model::Load("path/to/saved_model");
//   absl::StatusOr<runnel::Plan> plan = model->Compile();  // Its default signature.
//   absl::StatusOr<runnel::NamedTensors> outputs = plan->Run({{"image", image}});
//   absl::StatusOr<std::vector<float>> logits = outputs->ToVector<float>("logits");
//
// Any file, name or tensor gives a result or a status whose message names the cause. After a failed call the
// model and its plans remain usable.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/options.h"
#include "runnel/tensor.h"

namespace runnel {

// An input or an output.
struct RUNNEL_API TensorInfo {
  std::string name;    // What callers call it: a signature's key, or the name that a Request gave.
  std::string tensor;  // Where it is in the graph, as "node:index".
  DType dtype = DType::kInvalid;
  Shape shape = Shape::UnknownRank();
  // Of a plan's input that the model parses as serialized tf.Examples: the features that it reads.
  std::vector<TensorInfo> features = {};

  std::string ToString() const;  // "image: float32[?,784]".
};

// One way of calling a model. A sparse or ragged value appears as its dense parts: "key.indices",
// "key.values" and "key.dense_shape", or "key.0", "key.1" and so on.
struct Signature {
  std::string key;
  std::vector<TensorInfo> inputs;  // Both sorted by name.
  std::vector<TensorInfo> outputs;
};

// The part of a model to run. A name is a key of the signature, "node:index", or "node" for its output 0.
struct Request {
  // Empty means "serving_default", or else the model's only signature, if it has either.
  std::string signature = {};
  // Any tensor can be fed. With none listed, the plan takes the placeholders that it needs; and all of the
  // signature's inputs, if nothing below is listed either.
  std::vector<std::string> feeds = {};
  // With neither of these, it fetches the signature's outputs, or a bare graph's unconsumed ones.
  std::vector<std::string> fetches = {};
  std::vector<std::string> targets = {};  // Nodes run for their effects.
  // Takes feeds of other shapes than the model declares, as TensorFlow's sessions do. Its ops may refuse
  // them.
  bool any_shapes = false;
};

// Tensors by name, in the order in which they were added.
class RUNNEL_API NamedTensors {
 public:
  using Entry = std::pair<std::string, Tensor>;

  NamedTensors() = default;
  NamedTensors(std::initializer_list<Entry> entries) : entries_(entries) {}

  void Add(std::string name, Tensor tensor) { entries_.emplace_back(std::move(name), std::move(tensor)); }
  const Tensor* Find(std::string_view name) const;  // Null when there is none. "node" also finds "node:0".

  // A copy of one tensor's elements. Fails when there is no such name, or its elements are not Ts.
  template <ElementType T>
  absl::StatusOr<std::vector<T>> ToVector(std::string_view name) const {
    const absl::StatusOr<const Tensor*> tensor = FindAs(name, kDTypeOf<T>);
    if (!tensor.ok()) return tensor.status();
    const std::span<const T> values = (*tensor)->values<T>();
    return std::vector<T>(values.begin(), values.end());
  }

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  absl::StatusOr<const Tensor*> FindAs(std::string_view name, DType dtype) const;
  std::vector<Entry> entries_;
};

// A request, ready to run. Keep it: the first runs with new shapes optimise the graph and pack its weights.
// A Plan is a cheap handle that keeps its model's state alive, and any number of threads may run it at once.
class RUNNEL_API Plan {
 public:
  class Impl;
  explicit Plan(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  // Takes a tensor for each input, of its dtype and of a shape that fits. Inputs are never written to.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& feeds, const RunOptions& options = {}) const;
  // The same in the order of inputs() and outputs(), which spares looking up and copying names.
  absl::StatusOr<std::vector<Tensor>> RunInOrder(std::span<const Tensor> feeds,
                                                 const RunOptions& options = {}) const;

  // Does now what the first run with these shapes of the inputs would: it plans and, unless the graph has
  // effects, packs the weights. A service calls it before it takes requests with short deadlines. An unknown
  // size stands for any, and without `shapes` the declared ones are used. Prepared plans are never evicted.
  absl::Status Prepare(std::span<const Shape> shapes = {}, const RunOptions& options = {}) const;

  // For people: the optimised graph and the device of each part, one line a step. `shapes` are those of the
  // inputs; without any, their declared ones are used.
  absl::StatusOr<std::string> Explain(std::span<const Shape> shapes = {},
                                      const RunOptions& options = {}) const;

  const Impl& impl() const { return *impl_; }  // Runnel's own.

 private:
  std::shared_ptr<const Impl> impl_;
};

struct LoadOptions {
  SessionOptions session = {};
  // Which of a SavedModel's graphs to load. Empty means the one tagged "serve", or else the only one.
  std::vector<std::string> tags = {};
  // The prefix of a checkpoint to restore, in place of a SavedModel's own or the one beside a .meta file.
  std::string checkpoint = {};
  // Uses weights where they lie in the checkpoint's files, which starts sooner and takes less memory. You
  // then promise that nothing writes to those files in place, as `cp` does, while the model lives: that would
  // change its answers or kill the process. They may be replaced or removed. A session that has a max_memory
  // copies them all the same, so that they count.
  bool map_weights = false;
  // Leaves the weights on disk until Compile needs them, so that the others, such as an optimizer's, cost
  // nothing. The checkpoint's errors wait until then too, and one is that its files have changed since Load.
  bool read_on_demand = false;
};

struct OpCount {
  std::string op;
  int64_t nodes = 0;  // In the graph and in its functions.
  bool supported = false;
};

struct ModelInfo {
  std::string format;  // "SavedModel", "MetaGraph" or "GraphDef".
  std::vector<std::string> tags;
  std::string written_by;  // TensorFlow's version, if the file says.
  int64_t functions = 0;
  std::vector<TensorInfo> variables;
  std::vector<OpCount> ops;  // Sorted by name.
};

// What a request would run.
struct RequestInfo {
  std::vector<TensorInfo> inputs;  // Its feeds, and then the placeholders that it needs besides.
  std::vector<TensorInfo> outputs;
  std::vector<std::string> ops;  // Sorted.
  std::vector<std::string> missing_ops;
  absl::Status missing_data = {};  // Why the values of its variables, or its assets, cannot be had.
  // In a variable, table or iterator, so that borrowed memory must outlive the run.
  bool may_keep_feeds = false;

  bool can_run() const { return missing_ops.empty() && missing_data.ok(); }
};

// A graph together with its state: variables, tables and iterators, which all of its plans share.
// A Model is a cheap, thread-safe handle. Its memory is freed when its last copy and last plan are gone.
class RUNNEL_API Model {
 public:
  class Impl;

  // `path` is a SavedModel's folder or file, a GraphDef, or a TF1 .meta file; binary or text, whatever its
  // suffix. The model is a snapshot: its weights and assets are read now, and its files may change
  // afterwards.
  static absl::StatusOr<Model> Load(const std::string& path, const LoadOptions& options = {},
                                    const RunOptions& run = {});
  // The same from the bytes of such a file. Variables come from LoadOptions::checkpoint.
  static absl::StatusOr<Model> Parse(std::string_view bytes, const LoadOptions& options = {},
                                     const RunOptions& run = {});

  const std::vector<Signature>& signatures() const;  // Sorted by key. A bare graph has none.

  // Checks the request's names, restores the variables that it needs and fills the tables. One UNIMPLEMENTED
  // error lists every op that it needs and Runnel lacks; ops elsewhere in the model do not matter.
  absl::StatusOr<Plan> Compile(const Request& request = {}, const RunOptions& run = {}) const;

  // A plan whose outputs are the gradient of the sum of the request's fetches with respect to each of `wrt`,
  // under those names, followed by the fetches. Each of `wrt` is an input, a tensor or a variable; where
  // nothing connects, its gradient is zeros. An op on the way that has no gradient is an error at the first
  // run.
  absl::StatusOr<Plan> CompileGradient(const Request& request, const std::vector<std::string>& wrt,
                                       const RunOptions& run = {}) const;

  // Gives the system back the memory that is kept for later runs, as is worth doing after an unusually large
  // one.
  void ReleaseMemory() const;

  // These read no weights.
  ModelInfo Describe() const;
  absl::StatusOr<RequestInfo> Describe(const Request& request) const;
  // Builds the request's graph, and runs nothing. It fails where a node has attributes or dtypes that Runnel
  // refuses.
  absl::Status Check(const Request& request, const RunOptions& run = {}) const;

  // These two are Runnel's own.
  explicit Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace runnel
