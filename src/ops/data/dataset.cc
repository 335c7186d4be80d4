#include "ops/data/dataset.h"

#include <algorithm>

#include "core/object.h"
#include "graph/define.h"
#include "ops/data/function_state.h"
#include "ops/data/stages.h"
#include "ops/host/function_library.h"
#include "ops/host/signature.h"
#include "ops/random/counter.h"

namespace runnel::data {
namespace {

// Iterators call each other, so the first bounds the stack; the second bounds inputs that are used twice.
constexpr int64_t kMaxDepth = 2000;
constexpr int64_t kMaxStages = 1'000'000;

StagePtr ParseStage(std::string_view op, std::string name, const Attrs& attrs, Stage::Maker maker,
                    Functions functions) {
  auto stage = std::make_shared<Stage>();
  *stage = {std::string(op),
            std::move(name),
            attrs,
            maker,
            {},
            std::move(functions),
            DeclaredTypes(op, AttrReader(attrs))};
  const OpSignature& signature = SignatureOf(op);
  int start = 0;
  for (const OpSignature::Argument& input : signature.inputs) {
    const auto count = static_cast<int>(Expand(input, signature, attrs).size());
    stage->groups.push_back({input.name, start, count});
    start += count;
  }
  for (const auto& [key, attr] : attrs.entries()) {
    if (const auto* source = attr.As<SourceFunction>())
      stage->functions.emplace(key, FunctionOf(*source, stage->name));
  }
  return stage;
}

// Adds the attribute that gives the length of the op's one list of inputs.
Attrs WithListAttr(const OpSignature& signature, Attrs attrs, std::span<const Tensor> args) {
  for (size_t start = 0; start < signature.inputs.size() && args.size() + 1 >= signature.inputs.size();
       ++start) {
    const OpSignature::Argument& input = signature.inputs[start];
    const std::string_view attr = input.is_type_list ? input.type_attr : input.count_attr;
    if (attr.empty() || attrs.Find(attr) != nullptr) continue;
    std::vector<DType> dtypes;
    for (const Tensor& arg : args.subspan(start, args.size() + 1 - signature.inputs.size())) {
      dtypes.push_back(arg.dtype());
    }
    return attrs.With(std::string(attr),
                      input.is_type_list ? Attr(dtypes) : Attr(static_cast<int64_t>(dtypes.size())));
  }
  return attrs;
}

// The kernel of every op that makes a dataset.
class StageOp final : public OpKernel {
 public:
  static std::shared_ptr<OpKernel> Parse(NodeSpec& node) {
    auto op = std::make_shared<StageOp>();
    op->stage_ = ParseStage(node.op(), std::string(node.name()), node.attrs(), Stages().Find(node.op()), {});
    op->output_dtypes = {DType::kVariant};
    return op;
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override {
    return Catching([&] {
      Element args(std::make_move_iterator(inputs.begin()), std::make_move_iterator(inputs.end()));
      for (Tensor& arg : args) RETURN_IF_ERROR(ReviveVariants(context, arg));
      outputs[0] = DatasetTensor(MakeDataset(context, stage_, std::move(args)));
      return absl::OkStatus();
    });
  }
  absl::Status Infer(Operands /*inputs*/, std::span<TensorType> outputs) const override {
    outputs[0].shape = Shape();
    return absl::OkStatus();
  }
  Values Simplify(const Values& /*inputs*/) const override { return {}; }
  void Grad(Backward& /*backward*/) const override {}

 private:
  StagePtr stage_;
};

}  // namespace

std::string_view Stage::kind() const {
  std::string_view kind = op;
  constexpr std::string_view kPrefix = "Experimental";
  if (kind.starts_with(kPrefix)) kind.remove_prefix(kPrefix.size());
  return kind.substr(0, kind.find("Dataset"));
}

Arguments::Arguments(Context& context, StagePtr stage, Element values)
    : context_(context),
      stage_(std::move(stage)),
      attrs_(stage_->attrs),
      owned_(std::move(values)),
      values_(owned_) {}

bool Arguments::Has(std::string_view name) const {
  return std::any_of(stage_->groups.begin(), stage_->groups.end(),
                     [&](const InputGroup& group) { return group.name == name; });
}

std::span<const Tensor> Arguments::List(std::string_view name) const {
  for (const InputGroup& group : stage_->groups) {
    if (group.name == name) return values_.subspan(group.start, group.count);
  }
  return {};
}

const Tensor& Arguments::Get(std::string_view name) const {
  const std::span<const Tensor> list = List(name);
  Require(list.size() == 1, "there is no input named ", name);
  return list[0];
}

int64_t Arguments::Int(std::string_view name, int64_t min) const {
  const int64_t value = OrThrow(ScalarInt(Get(name), name));
  Require(value >= min, name, " must be at least ", min, ", but is ", value);
  return value;
}

int64_t Arguments::PositiveOrAutotune(std::string_view name) const {
  const int64_t value = Int(name);
  Require(value > 0 || value == kAutotune, name, " must be positive or AUTOTUNE (-1), but is ", value);
  return value;
}

bool Arguments::Flag(std::string_view name) const { return Has(name) && Int(name) != 0; }

std::string Arguments::Text(std::string_view name) const {
  return std::string(OrThrow(ScalarString(Get(name), name)));
}

std::span<const std::string> Arguments::Texts(std::string_view name) const {
  const Tensor& texts = Get(name);
  Require(texts.rank() <= 1, name, " must be a scalar or a vector, but its shape is ", texts.shape());
  return texts.values<std::string>();
}

DatasetPtr Arguments::Input(std::string_view name) const { return OrThrow(DatasetOf(Get(name))); }

std::vector<DatasetPtr> Arguments::Inputs(std::string_view name) const {
  std::vector<DatasetPtr> inputs;
  for (const Tensor& input : List(name)) inputs.push_back(OrThrow(DatasetOf(input)));
  Require(!inputs.empty(), name, " must hold at least one dataset");
  return inputs;
}

Closure Arguments::Bind(std::string_view function, std::string_view captured) const {
  const auto found = stage_->functions.find(function);
  Require(found != stage_->functions.end(), "there is no function named ", function);
  const std::span<const Tensor> values = List(captured);
  return {found->second, {values.begin(), values.end()}};
}

Dataset::Dataset(Arguments& args) : stage_(args.stage_), arguments_(std::move(args.owned_)) {
  if (args.Has("input_dataset")) input_ = args.Input("input_dataset");
  for (const Tensor& argument : arguments_) {
    if (argument.dtype() != DType::kVariant) continue;
    for (const Handle& handle : argument.values<Handle>()) {
      DatasetPtr dataset = std::dynamic_pointer_cast<const Dataset>(handle);
      if (dataset == nullptr) continue;
      depth_ = std::max(depth_, dataset->depth_ + 1);
      stages_ += dataset->stages_;
      nested_.push_back(std::move(dataset));
    }
  }
  if (depth_ > kMaxDepth || stages_ > kMaxStages) {
    Throw(Exhausted("a pipeline may be ", kMaxDepth, " stages deep and have ", kMaxStages,
                    " in all, but this is ", depth_, " deep and has ", stages_));
  }
}

absl::Status Dataset::Blame(const absl::Status& status) const {
  return AtNode(stage_->name, stage_->op, status);
}

std::vector<std::string> Dataset::ComponentNames() const {
  // What Python's runnel.export_dataset writes.
  if (const auto* names = stage_->attrs.Get<std::vector<std::string>>("_component_names")) return *names;
  const auto may_rearrange = [](const auto& function) {
    return function.first != "predicate" && function.first != "shard_func" && function.first != "reader_func";
  };
  if (!has_input() || std::any_of(stage_->functions.begin(), stage_->functions.end(), may_rearrange))
    return {};
  return input().ComponentNames();
}

Cardinality Dataset::Size(Context& context) const {
  if (size_.load(std::memory_order_relaxed) == kNotCounted) size_ = Count(context).value();
  return size_.load(std::memory_order_relaxed);
}

std::optional<RowCounts> Dataset::Rows(RowSurvey& survey, int64_t count) const {
  if (count == 0) return RowCounts();
  return --survey.questions_left < 0 ? std::nullopt : CountRows(survey, count);
}

std::optional<RowCounts> Dataset::CountRows(RowSurvey& /*survey*/, int64_t count) const {
  int64_t rows = Shape::kUnknown;
  for (const TensorType& type : types()) {
    if (type.shape.rank() == 0 || !Compatible(rows, DimOrUnknown(type.shape, 0))) return std::nullopt;
    rows = MergeDims(rows, DimOrUnknown(type.shape, 0));
  }
  return Known(rows) ? std::optional(RowCounts(rows, count)) : std::nullopt;
}

Cardinality Dataset::TotalRows(Context& context) const {
  RowSurvey survey{context};
  const Cardinality size = Size(context);
  if (!size.finite()) return size;
  const std::optional<RowCounts> rows = Rows(survey, size.value());
  return rows ? rows->Total() : Cardinality::kUnknown;
}

absl::StatusOr<Element> Dataset::At(Context& context, int64_t index) const {
  const Cardinality size = Size(context);
  if (!size.finite()) {
    return Blame(FailedPrecondition("random access needs a finite, known number of elements, but it is ",
                                    size.infinite() ? "infinite" : "unknown"));
  }
  if (index < 0 || index >= size.value())
    return OutOfRange("index ", index, " is not in [0, ", size.value(), ")");
  absl::StatusOr<Element> element = Find(context, index);
  return element.ok() ? element : Blame(element.status());
}

absl::StatusOr<Element> Dataset::Find(Context& /*context*/, int64_t /*index*/) const {
  return Unimplemented("this stage does not allow random access");
}

Tensor DatasetTensor(const DatasetPtr& dataset) {
  return VariantTensor(std::const_pointer_cast<Dataset>(dataset));
}

absl::StatusOr<DatasetPtr> DatasetOf(const Tensor& tensor) { return ObjectOf<const Dataset>(tensor); }

StagePtr MakeStage(std::string_view op, std::string name, std::span<const Tensor> args, const Attrs& attrs,
                   Functions functions) {
  const Stage::Maker maker = Stages().Find(op);
  const OpSignature& signature = SignatureOf(op);
  std::vector<Attrs::Entry> entries = signature.defaults.entries();
  entries.insert(entries.end(), attrs.entries().begin(), attrs.entries().end());
  const Attrs complete = WithListAttr(signature, Attrs(std::move(entries)), args);
  std::vector<DType> expected;
  for (const OpSignature::Argument& input : signature.inputs) {
    for (DType dtype : Expand(input, signature, complete)) expected.push_back(dtype);
  }
  Require(std::equal(args.begin(), args.end(), expected.begin(), expected.end(),
                     [](const Tensor& arg, DType dtype) { return arg.has_value() && arg.dtype() == dtype; }),
          "the arguments do not fit ", op);
  return ParseStage(op, std::move(name), complete, maker, std::move(functions));
}

DatasetPtr MakeDataset(Context& context, StagePtr stage, Element args) {
  Arguments arguments(context, std::move(stage), std::move(args));
  return arguments.stage().maker(arguments);
}

DatasetPtr MakeDataset(Context& context, std::string_view op, std::string name, Element args,
                       const Attrs& attrs, Functions functions) {
  StagePtr stage = MakeStage(op, std::move(name), args, attrs, std::move(functions));
  return MakeDataset(context, std::move(stage), std::move(args));
}

std::vector<TensorType> DeclaredTypes(std::string_view op, const AttrReader& attrs) {
  // These have no attribute for their one type.
  for (std::string_view source : {"TFRecord", "TextLine", "FixedLengthRecord", "MatchingFiles"}) {
    if (op.find(source) != std::string_view::npos) return {{DType::kString, Shape()}};
  }
  if (op == "SparseTensorSliceDataset") {
    return {{DType::kInt64, Shape::OfRank(2)},
            {attrs.Type("Tvalues"), Shape::OfRank(1)},
            {DType::kInt64, Shape::OfRank(1)}};
  }
  const std::string_view dtypes = attrs.Has("Toutput_types") ? "Toutput_types" : "output_types";
  const auto shapes = attrs.GetOr<std::vector<Shape>>("output_shapes", {});
  std::vector<TensorType> types;
  for (DType dtype : attrs.Get<std::vector<DType>>(dtypes)) {
    types.push_back({dtype, types.size() < shapes.size() ? shapes[types.size()] : Shape::UnknownRank()});
  }
  Require(!types.empty(), "a dataset must have at least one component");
  return types;
}

Attrs TypeAttrs(std::span<const TensorType> types) {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const TensorType& type : types) {
    dtypes.push_back(type.dtype);
    shapes.push_back(type.shape);
  }
  return {{"output_types", std::move(dtypes)}, {"output_shapes", std::move(shapes)}};
}

std::shared_ptr<const Function> FunctionOf(const SourceFunction& source, std::string_view caller) {
  auto origin = std::make_shared<const Origin>(Origin{std::string(caller), source.name});
  const Recipe recipe = [source, origin](Builder& builder, const Values& args) {
    const Builder::OriginScope scope(builder, origin);
    return source.library->Call(builder, source, args);
  };
  StateUse use = StateUseOf(source);
  use.has_seeds |= caller.starts_with(kAgreedPrefix) && (use.draws || use.makes_seeded_stages);
  return std::make_shared<Function>(recipe, use);
}

void StageTable::Add(std::initializer_list<std::string_view> ops, Stage::Maker maker) {
  for (std::string_view op : ops) {
    makers_.emplace(op, maker);
    if (std::string old = Cat("Experimental", op); FindSignature(old) != nullptr) makers_.emplace(old, maker);
  }
}

Stage::Maker StageTable::Find(std::string_view op) const {
  const auto found = makers_.find(op);
  Require(found != makers_.end(), op, " does not make a dataset");
  return found->second;
}

void StageTable::Register(OpRegistry& ops) const {
  // Never folded or merged: each run of a shuffle or a cache starts its own state.
  for (const auto& entry : makers_) ops.DefineHost(entry.first, traits::kRead, {.parse = StageOp::Parse});
}

}  // namespace runnel::data
