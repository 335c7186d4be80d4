// The table of ops that make datasets, and what the files of stages share.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "core/elements.h"
#include "graph/op_kernel.h"
#include "ops/data/dataset.h"

namespace runnel {
class OpRegistry;
}

namespace runnel::data {

inline constexpr std::string_view kSeedGeneratorKind = "a seed generator";

class StageTable {
 public:
  // Each op, and its "Experimental" form if TensorFlow has one.
  template <class T>
  void Add(std::initializer_list<std::string_view> ops) {
    Add(ops, [](Arguments& args) -> std::shared_ptr<Dataset> { return std::make_shared<T>(args); });
  }
  Stage::Maker Find(std::string_view op) const;  // Throws StatusError.
  void Register(OpRegistry& ops) const;

 private:
  void Add(std::initializer_list<std::string_view> ops, Stage::Maker maker);
  std::map<std::string, Stage::Maker, std::less<>> makers_;
};

const StageTable& Stages();

void AddBatchStages(StageTable& stages);
void AddCacheStages(StageTable& stages);
void AddCombiningStages(StageTable& stages);
void AddFileStages(StageTable& stages);
void AddInterleaveStages(StageTable& stages);
void AddMapStages(StageTable& stages);
void AddRandomStages(StageTable& stages);
void AddRebatchStages(StageTable& stages);
void AddSelectingStages(StageTable& stages);
void AddShardStages(StageTable& stages);
void AddSnapshotStages(StageTable& stages);
void AddSourceStages(StageTable& stages);
void AddWindowStages(StageTable& stages);

void RegisterConsumerOps(OpRegistry& ops);
void RegisterGraphDefOps(OpRegistry& ops);
void RegisterIteratorOps(OpRegistry& ops);
void RegisterSeedOps(OpRegistry& ops);
void RegisterShardOps(OpRegistry& ops);
void RegisterSnapshotOps(OpRegistry& ops);

// The base of an op whose outputs are an element's components. See graph/define.h.
struct ElementOutputs {
  static constexpr bool kMakesOwnOutputs = true;
  static ElementOutputs Parse(NodeSpec& node);
  absl::StatusOr<std::vector<TensorType>> Infer(Operands inputs) const;
  // An error unless the element has the declared types.
  absl::Status Give(Element& element, Outputs outputs) const;

  std::vector<TensorType> types;
};

// Makes datasets of given elements, such as windows.
class ListMaker {
 public:
  ListMaker(std::string name, std::vector<TensorType> types)
      : name_(std::move(name)), types_(std::move(types)) {}
  // `values` holds the components of each element in turn.
  absl::StatusOr<DatasetPtr> Make(Context& context, Element values);

 private:
  std::string name_;
  std::vector<TensorType> types_;
  StagePtr stage_;  // Of the last list, which serves others of its length.
};

// A pass over the dataset that a function gives. It is restored by calling the function again, unless that
// has state.
class InnerPass {
 public:
  bool is_open() const { return iterator_ != nullptr; }
  Iterator& iterator() const { return *iterator_; }

  // Uses up `args`, unless it fails. With a `depth`, the iterator is a Prefetcher.
  absl::Status Open(Context& context, const Closure& function, Element& args, int64_t depth = 0);
  void Close() { *this = {}; }
  void Checkpoint(Archive& archive, const Closure& function, int64_t depth = 0);

 private:
  void Begin(const Closure& function, int64_t depth);

  Element args_;
  DatasetPtr dataset_;
  IteratorPtr iterator_;
};

// The rows of the first `count` elements of passes over `epoch`, one after another.
std::optional<RowCounts> RepeatedRows(const Dataset& epoch, RowSurvey& survey, int64_t count,
                                      bool shuffled = false);
// From the StoredVariants in a tensor to the objects that ops take, and back. Other tensors stay as they are.
absl::Status ReviveVariants(Context& context, Tensor& tensor);
absl::StatusOr<Tensor> StoreVariants(const Tensor& tensor);
// The function of ParseExampleDataset, which takes the dense features' defaults as captured values.
Recipe ParseExampleRecipe(const Attrs& attrs);
// From the indices, values and shape of a sparse tensor to the variant vector that an element holds them in.
Recipe PackSparseRecipe();

}  // namespace runnel::data
