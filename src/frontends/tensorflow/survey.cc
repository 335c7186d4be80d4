// What can be told of a source graph without building it.
#include <map>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "core/limits.h"
#include "core/shapes.h"
#include "frontends/stablehlo/import.h"
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/lowering.h"
#include "frontends/tensorflow/source_body.h"
#include "ops/host/attr_proto.h"
#include "ops/host/signature.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

// Up to this producer, a placeholder's empty shape meant an unknown one.
constexpr int kLastProducerWithoutScalarPlaceholders = 21;

Shape DeclaredShape(const proto::NodeDef& node, const SourceGraph& source) {
  const bool is_variable = node.op() == "Variable" || node.op() == "VariableV2";
  const Attrs attrs = TypeAttrs(node);
  const auto* shape = attrs.Get<Shape>("shape");
  if (shape == nullptr || !(IsPlaceholder(node.op()) || is_variable)) return Shape::UnknownRank();
  const bool is_legacy = node.op() == "Variable" ||
                         (node.op() == "Placeholder" &&
                          source.proto().versions().producer() <= kLastProducerWithoutScalarPlaceholders);
  return is_legacy && shape->rank() == 0 ? Shape::UnknownRank() : *shape;
}

// The dtype that some consumer of a tensor declares for it.
DType DTypeFromConsumers(const SourceBody& body, Edge tensor) {
  for (const BodyNode& node : body.nodes()) {
    const auto input = std::find(node.inputs.begin(), node.inputs.end(), tensor);
    const OpSignature* signature = input == node.inputs.end() ? nullptr : FindSignature(node.op);
    if (signature == nullptr) continue;
    try {
      const Attrs attrs = TypeAttrs(*node.def);
      size_t position = input - node.inputs.begin();
      for (const OpSignature::Argument& argument : signature->inputs) {
        const std::vector<DType> dtypes = Expand(argument, *signature, attrs);
        if (position < dtypes.size()) return dtypes[position];
        position -= dtypes.size();
      }
    } catch (const StatusError&) {
      continue;  // A malformed consumer tells nothing; another may.
    }
  }
  return DType::kInvalid;
}

class OpCollector {
 public:
  explicit OpCollector(const SourceGraph& source) : source_(source) {}
  const std::set<std::string_view>& ops() const { return ops_; }
  const std::set<std::string>& missing_parts() const { return missing_parts_; }
  int64_t inlined_nodes() const { return inlined_nodes_; }

  absl::Status Visit(const SourceBody& body, const std::vector<int>& nodes, int depth) {
    inlined_nodes_ = AddDims(inlined_nodes_, std::ssize(nodes));
    for (int position : nodes) {
      const proto::NodeDef& node = *body.nodes()[position].def;
      if (source_.FindFunction(node.op()) == nullptr) {
        ops_.insert(node.op());
        if (node.op() == "XlaCallModule") RETURN_IF_ERROR(AtNode(node.name(), node.op(), VisitModule(node)));
      } else {
        RETURN_IF_ERROR(VisitFunction(node.op(), depth + 1));
      }
      for (const proto::AttrEntry& attr : node.attr()) {
        if (attr.key().starts_with('_')) continue;
        if (attr.value().has_type()) VisitDType(node.op(), attr.value().type());
        for (const int number : attr.value().list().type()) VisitDType(node.op(), number);
        if (attr.value().has_func()) RETURN_IF_ERROR(VisitFunction(attr.value().func().name(), depth + 1));
        for (const proto::NameAttrList& function : attr.value().list().func()) {
          RETURN_IF_ERROR(VisitFunction(function.name(), depth + 1));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  void VisitDType(const std::string& op, int number) {
    if (absl::IsUnimplemented(DTypeWithin(op, number).status()))
      missing_parts_.insert(Cat(op, " on ", proto::DataType_Name(number)));
  }

  absl::Status VisitModule(const proto::NodeDef& node) {
    std::string_view bytes;
    stablehlo::CallOptions options;
    for (const proto::AttrEntry& attr : node.attr()) {
      if (attr.key() == "module") bytes = attr.value().s();
      if (attr.key() == "platforms")
        options.platforms.assign(attr.value().list().s().begin(), attr.value().list().s().end());
    }
    ASSIGN_OR_RETURN(const auto module, stablehlo::ReadModule(bytes, nullptr));
    ASSIGN_OR_RETURN(const std::vector<std::string> missing, stablehlo::FindUnsupported(*module, options));
    missing_parts_.insert(missing.begin(), missing.end());
    return absl::OkStatus();
  }

  absl::Status VisitFunction(std::string_view name, int depth) {
    if (name.empty()) return absl::OkStatus();
    name = source_.ImplementationOf(name);
    if (source_.FindFunction(name) == nullptr && FindSignature(name) != nullptr) {
      ops_.insert(name);
      return absl::OkStatus();
    }
    const auto [entry, is_new] = sizes_.try_emplace(name);
    if (!is_new) {
      if (!entry->second) return Invalid("function ", name, " calls itself");
      inlined_nodes_ = AddDims(inlined_nodes_, *entry->second);
      return absl::OkStatus();
    }
    if (depth > kMaxNesting) return Exhausted("functions nest deeper than ", kMaxNesting);
    ASSIGN_OR_RETURN(const SourceBody* body, source_.FunctionBody(name));
    const int64_t before = inlined_nodes_;
    RETURN_IF_ERROR(Visit(*body, body->NeededNodes(body->call()), depth));
    entry->second = inlined_nodes_ - before;
    return absl::OkStatus();
  }

  const SourceGraph& source_;
  std::set<std::string_view> ops_;
  std::set<std::string> missing_parts_;
  std::map<std::string_view, std::optional<int64_t>> sizes_;  // Of the functions whose visit has ended.
  int64_t inlined_nodes_ = 0;
};

}  // namespace

absl::StatusOr<TensorType> DeclaredType(const SourceGraph& source, std::string_view tensor) {
  const SourceBody& body = source.main_body();
  ASSIGN_OR_RETURN(const Edge edge, body.FindTensor(tensor));
  const proto::NodeDef& node = *body.nodes()[edge.node].def;
  // A pipeline's result is fetched as if its _Retval passed it on.
  if (node.op() == "_Retval") return TensorType{AttrReader(TypeAttrs(node)).GetOr("T", DType::kInvalid)};
  const absl::StatusOr<std::vector<DType>> dtypes = DeclaredOutputs(node, source);
  if (absl::IsUnimplemented(dtypes.status())) return TensorType{DTypeFromConsumers(body, edge)};
  RETURN_IF_ERROR(dtypes.status());
  if (edge.index >= static_cast<int>(dtypes->size())) {
    return NotFound("node ", node.name(), " (", node.op(), ") has ", dtypes->size(),
                    " outputs, so there is no ", tensor);
  }
  return TensorType{(*dtypes)[edge.index], DeclaredShape(node, source)};
}

absl::StatusOr<int> OutputCount(const SourceGraph& source, std::string_view node) {
  ASSIGN_OR_RETURN(const int position, source.main_body().FindNode(node));
  ASSIGN_OR_RETURN(const std::vector<DType> dtypes,
                   DeclaredOutputs(*source.main_body().nodes()[position].def, source));
  return static_cast<int>(dtypes.size());
}

absl::Status Survey::RequireRunnable(const SessionOptions& options) const {
  if (inlined_nodes > options.max_nodes) {
    return Exhausted("with its calls inlined, the graph has more than ", options.max_nodes,
                     " nodes; see the option max_nodes");
  }
  if (missing_ops.empty()) return absl::OkStatus();
  return Unimplemented("the graph needs ", missing_ops.size() == 1 ? "an op" : "ops",
                       " that Runnel lacks: ", absl::StrJoin(missing_ops, ", "));
}

absl::StatusOr<Survey> SurveyCut(const SourceGraph& source, const Cut& cut, const OpRegistry& ops) {
  const SourceBody& body = source.main_body();
  ASSIGN_OR_RETURN(const BodyCut resolved, body.Resolve(cut));
  Survey survey{.nodes = body.NeededNodes(resolved)};
  OpCollector collector(source);
  RETURN_IF_ERROR(collector.Visit(body, survey.nodes, 0));
  survey.inlined_nodes = collector.inlined_nodes();
  for (std::string_view op : collector.ops()) {
    survey.ops.emplace_back(op);
    const Lowering* lowering = FindLowering(ops, op);
    if (lowering == nullptr) {
      survey.missing_ops.emplace_back(op);
    } else if (!lowering->refusal.empty()) {
      survey.missing_ops.push_back(Cat(op, " (", lowering->refusal, ")"));
    }
  }
  for (const std::string& missing : collector.missing_parts()) survey.missing_ops.push_back(missing);
  for (int position : survey.nodes) {
    const BodyNode& node = body.nodes()[position];
    if (IsPlaceholder(node.op) && node.inputs.empty()) survey.placeholders.emplace_back(node.name);
  }
  return survey;
}

}  // namespace runnel
