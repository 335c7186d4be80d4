#include "ops/data/graph_def.h"

#include <farmhash.h>

#include <algorithm>
#include <set>

#include "core/environment.h"
#include "core/limits.h"
#include "core/object.h"
#include "core/variable.h"
#include "formats/tensor_proto.h"
#include "graph/define.h"
#include "ops/data/stages.h"
#include "ops/host/attr_proto.h"
#include "ops/state/table.h"
#include "runnel/proto/graph.pb.h"

namespace runnel::data {
namespace {

// The GraphDef version whose rules the written nodes follow, unless their functions come from another.
constexpr int kProducer = 2129;

bool ParseBytes(google::protobuf::MessageLite& message, std::string_view bytes) {
  return bytes.size() <= INT32_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

void SetAttr(proto::NodeDef& node, std::string_view name, const Attr& value) {
  proto::AttrEntry& entry = *node.add_attr();
  entry.set_key(std::string(name));
  OrThrow(AttrToProto(value, *entry.mutable_value()));
}

proto::NodeDef NodeOf(const Stage& stage) {
  proto::NodeDef node;
  node.set_name(stage.name);
  node.set_op(stage.op);
  for (const auto& [name, value] : stage.attrs.entries()) SetAttr(node, name, value);
  for (const auto& function : stage.functions) {
    if (!stage.attrs.Find(function.first)) Throw(Unimplemented("a C++ function cannot be written out"));
  }
  return node;
}

// Calls `visit` with the name of each function that the node may call.
void ForEachCallee(const proto::NodeDef& node, FunctionRef<void(const std::string&)> visit) {
  visit(node.op());
  for (const proto::AttrEntry& attr : node.attr()) {
    if (attr.value().has_func()) visit(attr.value().func().name());
    for (const proto::NameAttrList& function : attr.value().list().func()) visit(function.name());
  }
}

class GraphWriter {
 public:
  explicit GraphWriter(Context& context) : context_(context) {}

  std::string Write(const Dataset& dataset) {
    graph_.mutable_versions()->set_producer(kProducer);
    const std::string result = AddDataset(dataset);
    Add("_Retval", {result}, {{"T", DType::kVariant}, {"index", 0}});
    graph_.mutable_node()->rbegin()->set_name("dataset");
    if (graph_.ByteSizeLong() > INT32_MAX) Throw(Exhausted("the graph is above protobuf's limit of 2 GB"));
    return graph_.SerializeAsString();
  }

 private:
  std::string Add(proto::NodeDef node, const std::vector<std::string>& inputs) {
    node.set_name(Cat(node.op(), "/_", graph_.node_size()));
    for (const std::string& input : inputs) node.add_input(input);
    return (*graph_.add_node() = std::move(node)).name();
  }

  std::string Add(std::string_view op, const std::vector<std::string>& inputs, const Attrs& attrs) {
    proto::NodeDef node;
    node.set_op(std::string(op));
    for (const auto& [name, value] : attrs.entries()) SetAttr(node, name, value);
    return Add(std::move(node), inputs);
  }

  std::string AddDataset(const Dataset& dataset) {
    if (const auto found = names_.find(&dataset); found != names_.end()) return found->second;
    const Stage& stage = *dataset.stage();
    if (stage.kind() == "NonSerializable")
      Throw(dataset.Blame(Unimplemented("it asks not to be written out")));
    std::vector<std::string> inputs;
    for (const Tensor& argument : dataset.arguments()) inputs.push_back(AddValue(argument));
    for (const auto& attr : stage.attrs.entries()) {
      if (const auto* function = attr.second.As<SourceFunction>()) AddFunctions(*function);
    }
    return names_[&dataset] = Add(NodeOf(stage), inputs);
  }

  void AddFunctions(const SourceFunction& function) {
    graph_.mutable_versions()->set_producer(function.library->proto().versions().producer());
    for (const proto::FunctionDef* reached : ReachableFunctions(function)) {
      if (functions_.insert(reached->signature().name()).second)
        *graph_.mutable_library()->add_function() = *reached;
    }
  }

  std::string AddValue(const Tensor& value) {
    const Object* first =
        kHandles.contains(value.dtype()) && value.size() > 0 ? value.data<Handle>()->get() : nullptr;
    if (const auto* dataset = dynamic_cast<const Dataset*>(first)) {
      if (value.rank() == 0) return AddDataset(*dataset);
      std::vector<std::string> rows;
      for (int64_t row = 0; row < value.dim(0); ++row) rows.push_back(AddValue(runnel::RowOf(value, row)));
      return Add("Pack", rows, {{"T", DType::kVariant}, {"N", value.dim(0)}});
    }
    if (value.dtype() != DType::kResource)
      return Add("Const", {}, {{"dtype", value.dtype()}, {"value", OrThrow(StoreVariants(value))}});
    // A stage that finds no state in its handle makes its own.
    if (first == nullptr || first->kind() == kSeedGeneratorKind) return Add("DummySeedGenerator", {}, {});
    if (const auto* variable = dynamic_cast<const Variable*>(first)) return AddVariable(*variable);
    if (const auto* table = dynamic_cast<const Table*>(first)) return AddTable(*table);
    Throw(Unimplemented("a pipeline that captures ", first->kind(), " cannot be written out"));
  }

  // A table of its own, with the present contents.
  std::string AddTable(const Table& table) {
    if (const auto found = names_.find(&table); found != names_.end()) return found->second;
    const Table::Spec& spec = table.spec();
    if (spec.form == Table::Form::kDense)
      Throw(Unimplemented("a pipeline that captures a dense table cannot be written out"));
    Tensor keys, values;
    OrThrow(table.Export(context_, keys, values));
    Attrs attrs = {{"key_dtype", spec.key_dtype},
                   {"value_dtype", spec.value_dtype},
                   {"shared_name", spec.name + "/in_pipeline"}};
    std::string_view op = spec.form == Table::Form::kStatic ? "HashTableV2" : "MutableHashTableV2";
    if (spec.value_shape.rank() > 0) {
      op = "MutableHashTableOfTensorsV2";
      attrs = attrs.With("value_shape", spec.value_shape);
    }
    const std::string handle = Add(op, {}, attrs);
    const std::string fill = Add("LookupTableImportV2", {handle, AddValue(keys), AddValue(values)},
                                 {{"Tin", spec.key_dtype}, {"Tout", spec.value_dtype}});
    return names_[&table] = Add("Identity", {handle, "^" + fill}, {{"T", DType::kResource}});
  }

  // A variable of its own, with the present value.
  std::string AddVariable(const Variable& variable) {
    if (const auto found = names_.find(&variable); found != names_.end()) return found->second;
    const Tensor value = OrThrow(variable.Read());
    const std::string handle = Add("VarHandleOp", {},
                                   {{"dtype", value.dtype()},
                                    {"shape", value.shape()},
                                    {"shared_name", variable.name() + "/in_pipeline"}});
    const std::string assign = Add("AssignVariableOp", {handle, AddValue(value)}, {{"dtype", value.dtype()}});
    return names_[&variable] = Add("Identity", {handle, "^" + assign}, {{"T", DType::kResource}});
  }

  Context& context_;
  proto::GraphDef graph_;
  std::map<const Object*, std::string> names_;
  std::set<std::string> functions_;
};

class Hasher {
 public:
  // With a context, it also reads the captured state.
  explicit Hasher(Context* context = nullptr) : context_(context) {}
  uint64_t value() const { return value_; }

  void Add(const Dataset& dataset) {
    const Stage& stage = *dataset.stage();
    Add(stage.op);
    for (const auto& [name, attr] : stage.attrs.entries()) {
      if (const auto* function = attr.As<SourceFunction>()) {
        Add(*function);
      } else if (!IsLabel(name)) {
        proto::AttrValue value;
        OrThrow(AttrToProto(attr, value));
        Add(name + value.SerializeAsString());
      }
    }
    for (const Tensor& argument : dataset.arguments()) Add(argument);
  }

 private:
  static bool IsLabel(std::string_view attr) { return attr == "metadata" || attr.starts_with('_'); }

  void Add(std::string_view bytes) {
    value_ = util::Fingerprint(util::Uint128(value_, util::Fingerprint64(bytes.data(), bytes.size())));
  }

  void Add(const Tensor& tensor) {
    Add(Cat(tensor.dtype(), tensor.shape()));
    if (kPlain.contains(tensor.dtype())) {
      Add(std::string_view(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()));
    } else if (tensor.dtype() == DType::kString) {
      for (const std::string& text : tensor.values<std::string>()) Add(text);
    } else if (tensor.dtype() == DType::kResource && context_ != nullptr) {
      for (const Handle& resource : tensor.values<Handle>()) AddState(resource.get());
    } else if (tensor.dtype() == DType::kVariant) {
      for (int64_t i = 0; i < tensor.size(); ++i) {
        if (const auto* dataset = dynamic_cast<const Dataset*>(tensor.data<Handle>()[i].get())) {
          Add(*dataset);
        } else {
          Add(EncodeTensor(tensor.View({}, i)).value_or(""));
        }
      }
    }
  }

  void AddState(const Object* resource) {
    if (const auto* variable = dynamic_cast<const Variable*>(resource);
        variable != nullptr && variable->initialized())
      Add(OrThrow(variable->Read()));
    const auto* table = dynamic_cast<const Table*>(resource);
    if (table == nullptr || !table->initialized()) return;
    Tensor keys, values;
    OrThrow(table->Export(*context_, keys, values));
    // A sum, since each export of a pipeline may list the entries in another order.
    for (int64_t row = 0; row < keys.dim(0); ++row) {
      Hasher entry;
      entry.Add(runnel::RowOf(keys, row));
      entry.Add(runnel::RowOf(values, row));
      value_ += entry.value();
    }
  }

  // Names within a function are the same in each export, unlike the names of functions.
  void Add(const SourceFunction& function) {
    for (const proto::FunctionDef* reached : ReachableFunctions(function)) {
      for (const proto::NodeDef& node : reached->node_def()) {
        if (function.library->FindFunction(node.op()) == nullptr) Add(node.op());
        for (const std::string& input : node.input()) Add(input);
        std::map<std::string, std::string> sorted;
        for (const proto::AttrEntry& attr : node.attr()) {
          if (IsLabel(attr.key()) || attr.value().has_func() || attr.value().list().func_size() > 0) continue;
          sorted[attr.key()] = attr.value().SerializeAsString();
        }
        for (const auto& [name, value] : sorted) Add(name + value);
      }
      for (const proto::OpDef::ArgDef& output : reached->signature().output_arg()) {
        if (const auto found = reached->ret().find(output.name()); found != reached->ret().end())
          Add(found->second);
      }
    }
  }

  Context* context_;
  uint64_t value_ = 0;
};

struct ToGraph {
  static absl::Status Run(Context& context, const Tensor& handle, Tensor& graph) {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    ASSIGN_OR_RETURN(std::string bytes, DatasetToGraph(context, *dataset));
    graph = Tensor::Scalar(std::move(bytes));
    return absl::OkStatus();
  }
};

struct FingerprintOp {
  static absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& fingerprint) {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    return Catching([&] {
      fingerprint = Tensor::Scalar(Fingerprint(*dataset));
      return absl::OkStatus();
    });
  }
};

}  // namespace

std::vector<const proto::FunctionDef*> ReachableFunctions(const SourceFunction& function) {
  std::vector<const proto::FunctionDef*> found;
  std::set<const proto::FunctionDef*> seen;
  const auto add = [&](const std::string& name) {
    const proto::FunctionDef* callee = function.library->FindFunction(name);
    if (callee != nullptr && seen.insert(callee).second) found.push_back(callee);
  };
  add(function.name);
  for (size_t next = 0; next < found.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
    for (const proto::NodeDef& node : found[next]->node_def()) ForEachCallee(node, add);
  }
  return found;
}

absl::StatusOr<std::string> DatasetToGraph(Context& context, const Dataset& dataset) {
  return Catching([&]() -> absl::StatusOr<std::string> { return GraphWriter(context).Write(dataset); });
}

uint64_t Fingerprint(const Dataset& dataset) {
  Hasher hasher;
  hasher.Add(dataset);
  return hasher.value();
}

uint64_t FingerprintWithState(Context& context, const Dataset& dataset) {
  Hasher hasher(&context);
  hasher.Add(dataset);
  return hasher.value();
}

bool FunctionUses(const SourceFunction& function, FunctionRef<bool(std::string_view op)> test) {
  for (const proto::FunctionDef* reached : ReachableFunctions(function)) {
    for (const proto::NodeDef& node : reached->node_def()) {
      if (test(node.op())) return true;
    }
  }
  return false;
}

absl::StatusOr<std::string> EncodeTensor(const Tensor& tensor) {
  proto::TensorProto message;
  ASSIGN_OR_RETURN(const Tensor stored, StoreVariants(tensor));
  RETURN_IF_ERROR(TensorToProto(stored, message));
  if (message.ByteSizeLong() > INT32_MAX) return Exhausted("a tensor is above protobuf's limit of 2 GB");
  return message.SerializeAsString();
}

absl::StatusOr<Tensor> DecodeTensor(Context& context, std::string_view bytes) {
  proto::TensorProto message;
  if (!ParseBytes(message, bytes)) return DataLoss("a record is not a TensorProto");
  ASSIGN_OR_RETURN(Tensor tensor, TensorFromProto(message, &context.environment().allocator()));
  RETURN_IF_ERROR(ReviveVariants(context, tensor));
  return tensor;
}

std::string EncodeStage(const Stage& stage) { return NodeOf(stage).SerializeAsString(); }

StagePtr DecodeStage(Context& context, std::string_view bytes,
                     const std::shared_ptr<const FunctionLibrary>& library, std::span<const Tensor> args) {
  proto::NodeDef node;
  if (!ParseBytes(node, bytes)) Throw(DataLoss("a saved stage is not a NodeDef"));
  return MakeStage(node.op(), node.name(), args, OrThrow(AttrsFromProto(node, library, {}, context)));
}

void RegisterGraphDefOps(OpRegistry& ops) {
  for (const char* name : {"DatasetToGraph", "DatasetToGraphV2"}) ops.Host<ToGraph>(name, {Effect::kReads});
  ops.Host<FingerprintOp>("DatasetFingerprint");
}

}  // namespace runnel::data
