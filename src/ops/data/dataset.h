// A dataset is an immutable recipe in a variant tensor: a stage, and the values that it was given.
//
// To add one, derive from Dataset, read the arguments in the constructor, give it a nested Cursor or
// BlockCursor (iterator.h), and add it to the StageTable (stages.h).
#pragma once

#include <atomic>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/object.h"
#include "core/status.h"
#include "graph/attr_reader.h"
#include "graph/builder.h"
#include "ops/data/archive.h"
#include "ops/data/cardinality.h"
#include "ops/data/function.h"
#include "ops/data/iterator.h"
#include "ops/host/signature.h"

namespace runnel::data {

// As a number of parallel calls or a buffer's size: Runnel chooses.
inline constexpr int64_t kAutotune = -1;

class Arguments;
using DatasetPtr = std::shared_ptr<const Dataset>;
using Functions = std::map<std::string, std::shared_ptr<const Function>, std::less<>>;

// What all the datasets that one node makes have in common.
struct Stage {
  using Maker = std::shared_ptr<Dataset> (*)(Arguments&);

  std::string op;    // TensorFlow's, whose signature names the arguments.
  std::string name;  // The node's.
  Attrs attrs;
  Maker maker = nullptr;
  std::vector<InputGroup> groups;
  Functions functions;            // By the name of their attribute.
  std::vector<TensorType> types;  // Of the components, as declared.

  // The op without its versions and prefixes: "Batch" for BatchDatasetV2.
  std::string_view kind() const;
};
using StagePtr = std::shared_ptr<const Stage>;

// What a dataset's constructor reads, by the names in the op's signature. Methods throw StatusError.
class Arguments {
 public:
  Arguments(Context& context, StagePtr stage, Element values);

  Context& context() const { return context_; }
  const Stage& stage() const { return *stage_; }
  const AttrReader& attrs() const { return attrs_; }

  bool Has(std::string_view name) const;
  std::span<const Tensor> List(std::string_view name) const;
  const Tensor& Get(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t min = INT64_MIN) const;
  int64_t PositiveOrAutotune(std::string_view name) const;
  bool Flag(std::string_view name) const;  // False in a version of the op that lacks it.
  std::string Text(std::string_view name) const;
  std::span<const std::string> Texts(std::string_view name) const;  // A scalar or a vector.
  DatasetPtr Input(std::string_view name) const;
  std::vector<DatasetPtr> Inputs(std::string_view name) const;
  Closure Bind(std::string_view function, std::string_view captured = "other_arguments") const;

 private:
  friend class Dataset;
  Context& context_;
  const StagePtr stage_;
  const AttrReader attrs_;
  Element owned_;  // Until the dataset takes them over, which leaves them where they are.
  const std::span<const Tensor> values_;
};

// Bounds the work of one question about rows.
struct RowSurvey {
  Context& context;
  int questions_left = 10'000;
};

class Dataset : public Object, public std::enable_shared_from_this<Dataset> {
 public:
  static constexpr std::string_view kKind = "a dataset";

  explicit Dataset(Arguments& args);
  std::string_view kind() const override { return kKind; }

  const StagePtr& stage() const { return stage_; }
  const Element& arguments() const { return arguments_; }
  const std::vector<TensorType>& types() const { return stage_->types; }
  // The argument "input_dataset", for a stage that has one.
  const Dataset& input() const { return *input_; }
  bool has_input() const { return input_ != nullptr; }
  // Every dataset among the arguments, captured ones too.
  const std::vector<DatasetPtr>& nested() const { return nested_; }
  // `status` with the stage's name, unless it has that of a node further in.
  absl::Status Blame(const absl::Status& status) const;

  // Of the components, where the pipeline records them; or none. No name outlasts a function that makes new
  // elements.
  virtual std::vector<std::string> ComponentNames() const;

  // Never false, and found without iterating.
  Cardinality Size(Context& context) const;
  // The rows of the first `count` elements, which must exist, if they follow from the graph and are the same
  // in all of an element's components.
  std::optional<RowCounts> Rows(RowSurvey& survey, int64_t count) const;
  // The rows of all the elements together.
  Cardinality TotalRows(Context& context) const;
  // The element at a position, for the stages that can find it without iterating.
  absl::StatusOr<Element> At(Context& context, int64_t index) const;

  // Opens no file and calls no function: that waits for the first read.
  virtual IteratorPtr Begin() const = 0;
  // Saves or restores what passes share: a count of the seeds drawn, or a cache's contents.
  virtual void SharedFields(Archive& /*archive*/) const {}

 protected:
  virtual Cardinality Count(Context& /*context*/) const { return Cardinality::kUnknown; }
  // `count` is positive. The default goes by the declared shapes.
  virtual std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const;
  // `index` lies within the size.
  virtual absl::StatusOr<Element> Find(Context& context, int64_t index) const;

 private:
  static constexpr int64_t kNotCounted = INT64_MIN;

  const StagePtr stage_;
  const Element arguments_;
  DatasetPtr input_;
  std::vector<DatasetPtr> nested_;
  int64_t depth_ = 1;
  int64_t stages_ = 1;
  mutable std::atomic<int64_t> size_{kNotCounted};
};

// The same elements as another dataset, which is its input unless it says otherwise.
class Alias : public Dataset {
 public:
  using Dataset::Dataset;
  IteratorPtr Begin() const override { return target().Begin(); }

 protected:
  virtual const Dataset& target() const { return input(); }
  Cardinality Count(Context& context) const override { return target().Size(context); }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return target().Rows(survey, count);
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    return target().At(context, index);
  }
};

// An alias of stages that its constructor builds.
class Composite : public Alias {
 public:
  using Alias::Alias;
  void SharedFields(Archive& archive) const override { archive.Include(*built_); }

 protected:
  const Dataset& target() const override { return *built_; }
  DatasetPtr built_;
};

Tensor DatasetTensor(const DatasetPtr& dataset);
absl::StatusOr<DatasetPtr> DatasetOf(const Tensor& tensor);

// These throw StatusError. `attrs` may leave out defaults, and those that follow from the arguments' dtypes
// where the op has one list of them.
StagePtr MakeStage(std::string_view op, std::string name, std::span<const Tensor> args, const Attrs& attrs,
                   Functions functions = {});
DatasetPtr MakeDataset(Context& context, StagePtr stage, Element args);
DatasetPtr MakeDataset(Context& context, std::string_view op, std::string name, Element args,
                       const Attrs& attrs, Functions functions = {});
// The components that a node declares, and the attributes that declare them.
std::vector<TensorType> DeclaredTypes(std::string_view op, const AttrReader& attrs);
Attrs TypeAttrs(std::span<const TensorType> types);
// A function of a model's library, whose stateful nodes are named after the node `caller`.
std::shared_ptr<const Function> FunctionOf(const SourceFunction& source, std::string_view caller);

}  // namespace runnel::data
