#include "server/servable.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "runnel/graph_def.h"
#include "server/log.h"
#include "server/tensor_protos.h"

namespace runnel::server {
namespace {

constexpr std::string_view kDefaultSignature = "serving_default";

// How the names begin of TensorFlow's ops that change a model's state.
constexpr auto kWritingOps = std::to_array<std::string_view>(
    {"Apply", "Assign", "CountUpTo", "Iterator", "LookupTableImport", "LookupTableInsert",
     "LookupTableRemove", "Queue", "Resource", "RngReadAndSkip", "Scatter", "SparseApply"});

std::vector<std::string> NamesOf(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &TensorInfo::name);
  return names;
}

bool IsInterruption(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsDeadlineExceeded(status);
}

}  // namespace

absl::StatusOr<const TensorInfo*> FindTensor(const std::vector<TensorInfo>& tensors, std::string_view name,
                                             std::string_view role) {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  if (found != tensors.end()) return &*found;
  return Invalid("the signature's ", role, "s are {", absl::StrJoin(NamesOf(tensors), ", "), "}, without ",
                 name);
}

absl::Status CheckDeclaredShape(const TensorInfo& input, const Shape& shape) {
  const auto fits = [](int64_t declared, int64_t size) {
    return declared == Shape::kUnknown || declared == size;
  };
  if (!input.shape.has_rank() || std::ranges::equal(input.shape, shape, fits)) return absl::OkStatus();
  return Invalid("input ", input.name, " has shape ", shape, ", but the model expects ", input.shape);
}

Servable::Servable(std::string name, int64_t version, Model model, const Settings& settings)
    : name_(std::move(name)),
      version_(version),
      settings_(settings),
      model_(std::move(model)),
      queue_(settings.queue) {}

absl::StatusOr<std::shared_ptr<Servable>> Servable::Load(std::string name, int64_t version,
                                                         const std::string& folder, const Settings& settings,
                                                         const RunOptions& options) {
  RUNNEL_ASSIGN_OR_RETURN(Model model, Model::Load(folder, settings.load, options));
  auto servable = std::make_shared<Servable>(std::move(name), version, std::move(model), settings);
  RUNNEL_RETURN_IF_ERROR(servable->CompileAll(options));
  return servable;
}

absl::Status Servable::CompileAll(const RunOptions& options) {
  pb::MetaGraphDef meta_graph;
  if (!meta_graph.ParseFromString(SerializeMetaGraph(model_)))
    return Invalid("a name in its signatures is not UTF-8");
  signature_defs_.mutable_signature_def()->swap(*meta_graph.mutable_signature_def());

  absl::Status refusal = FailedPrecondition("the model has no signature");
  for (const Signature& signature : model_.signatures()) {
    Entry& entry = entries_[signature.key];
    for (const auto& [input, value] : (*signature_defs_.mutable_signature_def())[signature.key].defaults()) {
      int64_t budget = settings_.max_request_bytes;
      RUNNEL_ASSIGN_OR_RETURN(Tensor tensor, FromProto(value, budget));
      entry.defaults.Add(input, std::move(tensor));
    }
    entry.whole = Compile(signature, {}, options);
    if (entry.whole.ok()) continue;
    refusal = Within(Cat("signature ", signature.key), entry.whole.status());
    const bool is_damage = !absl::IsUnimplemented(refusal) && !absl::IsInvalidArgument(refusal);
    if (is_damage || signature.key == kDefaultSignature) return refusal;
    Log(name_, ' ', version_, ": ", refusal.message());
  }
  return std::ranges::any_of(entries_, [](const auto& entry) { return entry.second.whole.ok(); })
             ? absl::OkStatus()
             : refusal;
}

absl::StatusOr<Servable::Compiled> Servable::Compile(const Signature& signature,
                                                     std::vector<std::string> fetches,
                                                     const RunOptions& options) const {
  const Request request{.signature = signature.key,
                        .feeds = NamesOf(signature.inputs),
                        .fetches = std::move(fetches),
                        .any_shapes = true};
  RUNNEL_ASSIGN_OR_RETURN(Plan plan, model_.Compile(request, options));
  if (settings_.queue.max_batch_size == 0) return Compiled{std::move(plan), false};
  // The requests of a batch that fails run again, which must not repeat an effect.
  RUNNEL_ASSIGN_OR_RETURN(const RequestInfo info, model_.Describe(request));
  const auto writes = [](std::string_view op) {
    const auto begins = [&](std::string_view start) { return op.starts_with(start); };
    return std::ranges::any_of(kWritingOps, begins) && op != "ScatterNd" && !begins("ResourceGather");
  };
  return Compiled{std::move(plan), std::ranges::none_of(info.ops, writes)};
}

absl::StatusOr<const Signature*> Servable::FindSignature(std::string_view key) const {
  const std::vector<Signature>& signatures = model_.signatures();
  if (key.empty() && signatures.size() == 1) return signatures.data();
  if (key.empty()) key = kDefaultSignature;
  const auto found = std::ranges::find(signatures, key, &Signature::key);
  if (found != signatures.end()) return &*found;
  const auto append_key = [](std::string* out, const Signature& signature) { *out += signature.key; };
  return Invalid("the model's signatures are {", absl::StrJoin(signatures, ", ", append_key), "}, without ",
                 key);
}

absl::StatusOr<const Servable::Compiled*> Servable::PlanFor(const Signature& signature,
                                                            std::vector<std::string> fetches,
                                                            const RunOptions& options) {
  // Past this many choices of outputs, all of them are computed, so that requests cannot fill the memory with
  // plans.
  constexpr size_t kMostParts = 16;
  Entry& entry = entries_.find(signature.key)->second;
  RUNNEL_RETURN_IF_ERROR(entry.whole.status());
  std::ranges::sort(fetches);
  if (const auto twice = std::ranges::adjacent_find(fetches); twice != fetches.end())
    return Invalid("output ", *twice, " is asked for twice");
  if (fetches.empty() || fetches.size() == signature.outputs.size()) return &*entry.whole;

  std::unique_lock lock(mutex_);
  if (const auto found = entry.parts.find(fetches); found != entry.parts.end()) return &found->second;
  if (entry.parts.size() >= kMostParts) return &*entry.whole;
  lock.unlock();
  RUNNEL_ASSIGN_OR_RETURN(Compiled compiled, Compile(signature, fetches, options));
  lock.lock();
  return &entry.parts.try_emplace(std::move(fetches), std::move(compiled)).first->second;
}

absl::StatusOr<NamedTensors> Servable::Run(const Signature& signature, const NamedTensors& feeds,
                                           std::vector<std::string> fetches, Call& call) {
  for (const auto& [name, tensor] : feeds) {
    RUNNEL_RETURN_IF_ERROR(FindTensor(signature.inputs, name, "input").status());
    if (feeds.Find(name) != &tensor) return Invalid("input ", name, " is given twice");
  }
  for (const std::string& name : fetches)
    RUNNEL_RETURN_IF_ERROR(FindTensor(signature.outputs, name, "output").status());
  RUNNEL_ASSIGN_OR_RETURN(const Compiled* compiled, PlanFor(signature, fetches, call.options));

  Tensors ordered;
  absl::Status misfit;
  for (const TensorInfo& input : signature.inputs) {
    const Tensor* feed = feeds.Find(input.name);
    if (feed == nullptr) feed = entries_.find(signature.key)->second.defaults.Find(input.name);
    if (feed == nullptr) return Invalid("the request lacks the input ", input.ToString());
    misfit.Update(CheckDeclaredShape(input, feed->shape()));
    ordered.push_back(*feed);
  }
  const Clock::time_point start = Clock::now();
  absl::StatusOr<Tensors> results =
      queue_.Run(compiled->plan, compiled->may_join, std::move(ordered), call.options);
  call.runtime += Clock::now() - start;
  // TensorFlow Serving runs a shape that the signature does not declare. Where that fails, it is the likely
  // cause.
  if (absl::IsInvalidArgument(results.status()) && !misfit.ok())
    return Within(ToStd(misfit.message()), results.status());
  RUNNEL_RETURN_IF_ERROR(results.status());

  const std::vector<TensorInfo>& computed = compiled->plan.outputs();
  if (fetches.empty()) fetches = NamesOf(computed);
  NamedTensors outputs;
  for (std::string& name : fetches) {
    const auto found = std::ranges::find(computed, name, &TensorInfo::name);
    if (found == computed.end()) return Invalid("output ", name, " is an op, and has no value");
    outputs.Add(std::move(name), std::move((*results)[found - computed.begin()]));
  }
  return outputs;
}

absl::Status Servable::Prepare(const RunOptions& options) {
  for (const Signature& signature : model_.signatures()) {
    const absl::StatusOr<Compiled>& compiled = entries_.find(signature.key)->second.whole;
    if (!compiled.ok()) continue;
    std::vector<Shape> declared, single;
    for (const TensorInfo& input : signature.inputs) {
      declared.push_back(input.shape);
      Shape& shape = single.emplace_back(input.shape);
      if (shape.rank() > 0 && shape[0] == Shape::kUnknown) shape[0] = 1;
    }
    for (const std::vector<Shape>& shapes : {single, declared}) {
      // The model may not take the shapes that are guessed here, which is no fault of its own.
      absl::Status status = compiled->plan.Prepare(shapes, options);
      if (IsInterruption(status) || absl::IsResourceExhausted(status)) return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace runnel::server
