#include "frontends/tensorflow/request.h"

#include <algorithm>
#include <set>

#include "core/status.h"
#include "formats/suggest.h"
#include "frontends/tensorflow/unconsumed_outputs.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

constexpr std::string_view kDefaultSignature = "serving_default";

const TensorInfo* FindBy(std::string TensorInfo::*field, std::string_view value,
                         const std::vector<TensorInfo>& tensors) {
  const auto found = std::find_if(tensors.begin(), tensors.end(),
                                  [&](const TensorInfo& tensor) { return tensor.*field == value; });
  return found == tensors.end() ? nullptr : &*found;
}

absl::StatusOr<Signature> ChooseSignature(const std::vector<Signature>& signatures, const Request& request) {
  const std::string key = request.signature.empty() ? std::string(kDefaultSignature) : request.signature;
  std::vector<std::string> keys;
  for (const Signature& signature : signatures) {
    if (signature.key == key) return signature;
    keys.push_back(signature.key);
  }
  if (request.signature.empty() && signatures.size() == 1) return signatures[0];
  const bool names_its_work = !request.fetches.empty() || !request.targets.empty();
  if (key == kDefaultSignature && (signatures.empty() || names_its_work)) return Signature();
  if (signatures.empty()) return NotFound("there is no signature ", key, ": the model has none");
  const std::vector<std::string_view> choices(keys.begin(), keys.end());
  return NotFound("there is no signature ", key, " among ", ListSome(keys), DidYouMean(key, choices));
}

class Resolver {
 public:
  Resolver(const Namespace& names, Signature signature)
      : names_(names), source_(*names.source), signature_(std::move(signature)) {}

  absl::StatusOr<ResolvedRequest> Resolve(Request request, const OpRegistry& ops) {
    const bool takes_what_it_needs = request.feeds.empty();
    if (request.fetches.empty() && request.targets.empty()) FillInDefaults(request);
    for (const std::string& name : request.feeds) {
      if (FindBy(&TensorInfo::name, name, result_.inputs) != nullptr) return Invalid(name, " is fed twice");
      ASSIGN_OR_RETURN(result_.inputs.emplace_back(), Find(name, /*is_input=*/true));
    }
    RETURN_IF_ERROR(AddWork(request));
    SetFeeds({});
    ASSIGN_OR_RETURN(result_.survey, SurveyCut(source_, result_.cut, ops));
    if (result_.survey.placeholders.empty()) return std::move(result_);

    std::map<std::string, Tensor> defaults;
    ASSIGN_OR_RETURN(const std::vector<TensorInfo> unfed, UnfedInputs(defaults));
    if (!takes_what_it_needs) result_.unfed = unfed;
    result_.inputs.insert(result_.inputs.end(), unfed.begin(), unfed.end());
    SetFeeds(std::move(defaults));
    return std::move(result_);
  }

 private:
  void FillInDefaults(Request& request) const {
    if (request.feeds.empty()) {
      for (const TensorInfo& input : signature_.inputs) request.feeds.push_back(input.name);
    }
    for (const TensorInfo& output : signature_.outputs) {
      // A signature that only has an effect names a node with no outputs.
      if (OutputCount(source_, NodeOf(output.tensor)).value_or(1) == 0) {
        request.targets.emplace_back(NodeOf(output.tensor));
      } else {
        request.fetches.push_back(output.name);
      }
    }
    if (signature_.key.empty()) request.fetches = UnconsumedOutputs(source_);
  }

  absl::Status AddWork(const Request& request) {
    std::set<std::string_view> fetched;
    for (const std::string& name : request.fetches) {
      if (!fetched.insert(name).second) continue;
      ASSIGN_OR_RETURN(result_.outputs.emplace_back(), Find(name, /*is_input=*/false));
      result_.cut.fetches.push_back(result_.outputs.back().tensor);
    }
    for (const std::string& name : request.targets) {
      if (source_.FindNode(NodeOf(name)) == nullptr) {
        return NotFound("there is no node ", name, DidYouMean(name, Choices({})));
      }
      result_.cut.targets.emplace_back(NodeOf(name));
    }
    return absl::OkStatus();
  }

  void SetFeeds(std::map<std::string, Tensor> constants) {
    constants.insert(names_.assets.begin(), names_.assets.end());
    result_.cut.feeds.clear();
    result_.constants.clear();
    for (const TensorInfo& input : result_.inputs) {
      result_.cut.feeds.push_back(input.tensor);
      constants.erase(input.tensor);
    }
    for (const auto& [tensor, value] : constants) {
      result_.cut.feeds.push_back(tensor);
      result_.constants.push_back(value);
    }
  }

  // The placeholders that the caller has to feed. Those that have a default go to `defaults` instead.
  absl::StatusOr<std::vector<TensorInfo>> UnfedInputs(std::map<std::string, Tensor>& defaults) const {
    std::vector<TensorInfo> unfed;
    for (const std::string& name : result_.survey.placeholders) {
      const std::string tensor = WithOutputIndex(name);
      const proto::NodeDef* node = source_.FindNode(NodeOf(name));
      if (const auto value = names_.defaults.find(tensor); value != names_.defaults.end()) {
        defaults.insert(*value);
      } else if (node != nullptr &&
                 node->input().empty()) {  // With a control input it may be in a dead branch.
        const TensorInfo* keyed = FindBy(&TensorInfo::tensor, tensor, signature_.inputs);
        ASSIGN_OR_RETURN(unfed.emplace_back(),
                         Find(keyed != nullptr ? keyed->name : name, /*is_input=*/true));
      }
    }
    return unfed;
  }

  absl::StatusOr<TensorInfo> Find(const std::string& name, bool is_input) const {
    const std::vector<TensorInfo>& keys = is_input ? signature_.inputs : signature_.outputs;
    const TensorInfo* keyed = FindBy(&TensorInfo::name, name, keys);
    TensorInfo info{.name = name, .tensor = keyed != nullptr ? keyed->tensor : WithOutputIndex(name)};
    if (keyed == nullptr && source_.FindNode(NodeOf(name)) == nullptr) return NoSuchTensor(name, is_input);
    ASSIGN_OR_RETURN(const TensorType type, DeclaredType(source_, info.tensor));
    info.dtype = type.dtype;
    // TensorFlow holds a feed to the graph's shape, whatever the signature claims.
    info.shape = keyed != nullptr && !is_input ? keyed->shape : type.shape;
    return info;
  }

  absl::Status NoSuchTensor(const std::string& name, bool is_input) const {
    std::vector<TensorInfo> offered = is_input ? signature_.inputs : signature_.outputs;
    if (signature_.key.empty() && is_input) {
      for (const proto::NodeDef& node : source_.proto().node()) {
        if (!node.op().starts_with("Placeholder")) continue;
        if (absl::StatusOr<TensorInfo> input = Find(node.name(), is_input); input.ok())
          offered.push_back(*input);
      }
    }
    const std::string_view role = is_input ? "input" : "output";
    return NotFound("there is no ", role, " or node ", name,
                    offered.empty() ? "" : Cat("; the model's ", role, "s are ", ListTensors(offered)),
                    DidYouMean(NodeOf(name), Choices(offered)));
  }

  std::vector<std::string_view> Choices(const std::vector<TensorInfo>& keys) const {
    std::vector<std::string_view> choices;
    choices.reserve(keys.size() + source_.proto().node_size());
    for (const TensorInfo& key : keys) choices.push_back(key.name);
    for (const proto::NodeDef& node : source_.proto().node()) choices.push_back(node.name());
    return choices;
  }

  const Namespace& names_;
  const SourceGraph& source_;
  const Signature signature_;
  ResolvedRequest result_;
};

}  // namespace

std::string_view NodeOf(std::string_view tensor) {
  if (tensor.starts_with('^')) tensor.remove_prefix(1);
  const size_t last = tensor.find_last_not_of("0123456789");
  const bool has_index = last != std::string_view::npos && tensor[last] == ':' && last + 1 < tensor.size();
  return has_index ? tensor.substr(0, last) : tensor;
}

std::string WithOutputIndex(std::string_view tensor) {
  return NodeOf(tensor).size() == tensor.size() ? Cat(tensor, ":0") : std::string(tensor);
}

std::string ListTensors(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> items;
  items.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) items.push_back(tensor.ToString());
  return ListSome(items);
}

absl::StatusOr<ResolvedRequest> Namespace::Resolve(const Request& request, const OpRegistry& ops,
                                                   Keys keys) const {
  ASSIGN_OR_RETURN(Signature signature,
                   keys == Keys::kNone ? Signature() : ChooseSignature(signatures, request));
  return Resolver(*this, std::move(signature)).Resolve(request, ops);
}

Recipe RecipeOf(std::shared_ptr<const SourceGraph> source, const ResolvedRequest& request) {
  return [source = std::move(source), cut = request.cut, constants = request.constants](Builder& builder,
                                                                                        Values feeds) {
    for (const Tensor& constant : constants) feeds.push_back(builder.Const(constant));
    return Import(builder, *source, cut, feeds);
  };
}

}  // namespace runnel
