#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <array>
#include <map>

#include "capi/objects.h"

namespace runnel::capi {
namespace {

// Of TensorFlow's ConfigProto, and of its RunOptions.
constexpr int kIntraOpThreadsField = 2, kOperationTimeoutField = 11;
constexpr int kRunTimeoutField = 2;

// An integer field of a serialized message, or 0.
absl::StatusOr<int64_t> IntegerField(const void* bytes, size_t size, int number) {
  google::protobuf::UnknownFieldSet fields;
  if (size > INT32_MAX || !fields.ParseFromArray(bytes, static_cast<int>(size)))
    return Invalid("the options cannot be parsed");
  int64_t value = 0;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_VARINT)
      value = static_cast<int64_t>(field.varint());
  }
  return value;
}

struct Call {
  Plan plan;
  bool may_keep_feeds;
};

}  // namespace

absl::StatusOr<LoadOptions> LoadOptionsOf(const TF_SessionOptions& options) {
  if (!options.target.empty())
    return Unimplemented("a session runs in this process, so it cannot have the target ", options.target);
  LoadOptions load{.session = options.session};
  load.session.allow_write = {"/"};  // As TensorFlow lets a graph write anywhere.
  return load;
}

}  // namespace runnel::capi

struct TF_Session {
  using Names = std::vector<std::string>;

  absl::StatusOr<runnel::Model> LoadedModel(const runnel::RunOptions& run);
  absl::StatusOr<std::shared_ptr<const runnel::capi::Call>> CallFor(const runnel::Request& request,
                                                                    const runnel::RunOptions& run);

  std::shared_ptr<runnel::capi::GraphState> graph;
  runnel::LoadOptions options;
  int64_t timeout_ms = 0;
  std::atomic<bool> is_closed = false;  // Cancels the runs in flight.

  // Neither a load nor a compilation holds it, so that no run waits for another's. Of two that race, the
  // first counts.
  std::mutex mutex;
  std::optional<runnel::Model> model;  // Of the graph's first `model_nodes` nodes.
  int model_nodes = 0;
  std::map<std::array<Names, 3>, std::shared_ptr<const runnel::capi::Call>> calls;
};

absl::StatusOr<runnel::Model> TF_Session::LoadedModel(const runnel::RunOptions& run) {
  ASSIGN_OR_RETURN(const runnel::GraphDef source, graph->Snapshot());
  if (source.empty()) return runnel::Invalid("the session's graph is empty");
  std::unique_lock lock(mutex);
  if (!model) {
    lock.unlock();
    ASSIGN_OR_RETURN(runnel::Model loaded, runnel::Model::Parse(source.Serialize(), options, run));
    lock.lock();
    if (!model) model = std::move(loaded), model_nodes = source.node_count();
  }
  if (model_nodes < source.node_count()) model = source.Extending(*model), model_nodes = source.node_count();
  return *model;
}

absl::StatusOr<std::shared_ptr<const runnel::capi::Call>> TF_Session::CallFor(const runnel::Request& request,
                                                                              const runnel::RunOptions& run) {
  const std::array key = {request.feeds, request.fetches, request.targets};
  {
    const std::lock_guard lock(mutex);
    if (const auto found = calls.find(key); found != calls.end()) return found->second;
  }
  ASSIGN_OR_RETURN(const runnel::Model loaded, LoadedModel(run));
  ASSIGN_OR_RETURN(const runnel::RequestInfo info, loaded.Describe(request));
  ASSIGN_OR_RETURN(runnel::Plan plan, loaded.Compile(request, run));
  auto call =
      std::make_shared<const runnel::capi::Call>(runnel::capi::Call{std::move(plan), info.may_keep_feeds});
  const std::lock_guard lock(mutex);
  return calls.try_emplace(key, std::move(call)).first->second;
}

namespace runnel::capi {
namespace {

absl::StatusOr<RunOptions> RunOptionsOf(const TF_Session& session, const TF_Buffer* given) {
  constexpr int64_t kLongestMs = int64_t{1} << 40;  // The clock counts nanoseconds.
  RunOptions run{.cancel = &session.is_closed};
  ASSIGN_OR_RETURN(int64_t timeout,
                   given == nullptr ? 0 : IntegerField(given->data, given->length, kRunTimeoutField));
  if (timeout <= 0) timeout = session.timeout_ms;
  if (timeout > 0)
    run.deadline =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(std::min(timeout, kLongestMs));
  return run;
}

// An output may be asked for twice, so `places` gets each one's place among the fetches.
absl::StatusOr<Request> RequestFor(std::span<const TF_Output> inputs, std::span<const TF_Output> outputs,
                                   std::span<const TF_Operation* const> targets,
                                   std::vector<size_t>& places) {
  if (outputs.empty() && targets.empty()) return Invalid("a run needs an output or a target");
  Request request{.any_shapes = true};
  for (const TF_Output input : inputs) {
    if (input.oper == nullptr) return Invalid("input ", request.feeds.size(), " is null");
    request.feeds.push_back(NameOf(input));
  }
  for (const TF_Output output : outputs) {
    if (output.oper == nullptr) return Invalid("output ", places.size(), " is null");
    places.push_back(std::find(request.fetches.begin(), request.fetches.end(), NameOf(output)) -
                     request.fetches.begin());
    if (places.back() == request.fetches.size()) request.fetches.push_back(NameOf(output));
  }
  for (const TF_Operation* target : targets) {
    if (target == nullptr) return Invalid("target ", request.targets.size(), " is null");
    request.targets.push_back(target->name);
  }
  return request;
}

absl::Status Run(TF_Session& session, const TF_Buffer* run_options, std::span<const TF_Output> inputs,
                 TF_Tensor* const* input_values, std::span<const TF_Output> outputs,
                 TF_Tensor** output_values, std::span<const TF_Operation* const> targets) {
  if (session.is_closed) return absl::CancelledError("the session has been closed");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_values[i] == nullptr) return Invalid("input ", i, " is null");
  }
  std::vector<size_t> places;
  ASSIGN_OR_RETURN(const Request request, RequestFor(inputs, outputs, targets, places));
  ASSIGN_OR_RETURN(const RunOptions run, RunOptionsOf(session, run_options));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Call> call, session.CallFor(request, run));
  std::vector<Tensor> feeds(std::max(inputs.size(), call->plan.inputs().size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSIGN_OR_RETURN(feeds[i], FromC(*input_values[i], !call->may_keep_feeds));
  }
  ASSIGN_OR_RETURN(std::vector<Tensor> results, call->plan.RunInOrder(feeds, run));
  const bool has_repeats = results.size() < places.size();
  std::vector<std::unique_ptr<TF_Tensor>> converted;
  for (const size_t place : places) {
    ASSIGN_OR_RETURN(converted.emplace_back(), ToC(has_repeats ? results[place] : std::move(results[place])));
  }
  for (std::unique_ptr<TF_Tensor>& tensor : converted) *output_values++ = tensor.release();
  return absl::OkStatus();
}

// A partial run computes each result afresh from all the feeds so far, which is the same only without
// effects.
absl::Status CheckPartialRun(TF_Session& session, std::span<const TF_Output> inputs,
                             std::span<const TF_Output> outputs,
                             std::span<const TF_Operation* const> targets) {
  std::vector<size_t> places;
  ASSIGN_OR_RETURN(const Request request, RequestFor(inputs, outputs, targets, places));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Call> call,
                   session.CallFor(request, {.cancel = &session.is_closed}));
  return call->may_keep_feeds ? Unimplemented("a partial run cannot change state or draw random numbers")
                              : absl::OkStatus();
}

// What a partial run's handle points to. Callers take that for a string.
struct PartialRun {
  char name[sizeof(void*)] = "partial";
  std::mutex mutex;
  std::vector<TF_Output> inputs;
  std::deque<TF_Tensor> values;
};

absl::StatusOr<std::unique_ptr<TF_Session>> NewSession(TF_Graph& graph, const TF_SessionOptions& options) {
  auto session = std::make_unique<TF_Session>();
  session->graph = graph.state;
  session->timeout_ms = options.timeout_ms;
  ASSIGN_OR_RETURN(session->options, LoadOptionsOf(options));
  return session;
}

}  // namespace
}  // namespace runnel::capi

using runnel::capi::Report;

TF_SessionOptions* TF_NewSessionOptions() { return new TF_SessionOptions; }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }
void TF_SetTarget(TF_SessionOptions* options, const char* target) { options->target = target; }

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t size, TF_Status* status) {
  using namespace runnel::capi;
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t threads, IntegerField(config, size, kIntraOpThreadsField));
    ASSIGN_OR_RETURN(options->timeout_ms, IntegerField(config, size, kOperationTimeoutField));
    options->session.threads = threads < 0 ? 1 : static_cast<int>(threads);
    return absl::OkStatus();
  });
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  std::unique_ptr<TF_Session> session;
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(session, runnel::capi::NewSession(*graph, *options));
    return absl::OkStatus();
  });
  return session.release();
}

TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* folder, const char* const* tags, int tag_count,
                                         TF_Graph* graph, TF_Buffer* meta_graph_def, TF_Status* status) {
  TF_Session* loaded = nullptr;
  Report(status, [&]() -> absl::Status {
    const std::lock_guard lock(graph->state->mutex);
    if (!graph->state->operations.empty()) return runnel::Invalid("the graph is not empty");
    ASSIGN_OR_RETURN(std::unique_ptr<TF_Session> session, runnel::capi::NewSession(*graph, *options));
    ASSIGN_OR_RETURN(const runnel::RunOptions run, runnel::capi::RunOptionsOf(*session, run_options));
    session->options.tags.assign(tags, tags + tag_count);
    ASSIGN_OR_RETURN(session->model, runnel::Model::Load(folder, session->options, run));
    const runnel::Model& model = *session->model;
    if (tag_count == 0 && !model.Describe().tags.empty())
      return runnel::NotFound(folder, " has no graph without tags");
    if (meta_graph_def != nullptr)
      RETURN_IF_ERROR(runnel::capi::Fill(*meta_graph_def, runnel::SerializeMetaGraph(model)));
    graph->state->Extend(runnel::GraphDef(model));
    session->model_nodes = static_cast<int>(graph->state->operations.size());
    loaded = session.release();
    return absl::OkStatus();
  });
  return loaded;
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs,
                   TF_Tensor** output_values, int output_count, const TF_Operation* const* targets,
                   int target_count, TF_Buffer* /*run_metadata*/, TF_Status* status) {
  std::fill_n(output_values, output_count, nullptr);
  Report(status, [&] {
    return runnel::capi::Run(*session, run_options, std::span(inputs, input_count), input_values,
                             std::span(outputs, output_count), output_values,
                             std::span(targets, target_count));
  });
}

void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int input_count,
                         const TF_Output* outputs, int output_count, const TF_Operation* const* targets,
                         int target_count, const char** handle, TF_Status* status) {
  Report(status, [&] {
    return runnel::capi::CheckPartialRun(*session, std::span(inputs, input_count),
                                         std::span(outputs, output_count), std::span(targets, target_count));
  });
  *handle = status->code == 0 ? reinterpret_cast<const char*>(new runnel::capi::PartialRun) : nullptr;
}

void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs,
                    TF_Tensor* const* input_values, int input_count, const TF_Output* outputs,
                    TF_Tensor** output_values, int output_count, const TF_Operation* const* targets,
                    int target_count, TF_Status* status) {
  using namespace runnel::capi;
  std::fill_n(output_values, output_count, nullptr);
  auto& partial = *reinterpret_cast<PartialRun*>(const_cast<char*>(handle));
  const std::lock_guard lock(partial.mutex);
  Report(status, [&]() -> absl::Status {
    for (int i = 0; i < input_count; ++i) {
      if (input_values[i] == nullptr) return runnel::Invalid("input ", i, " is null");
      ASSIGN_OR_RETURN(runnel::Tensor copy, FromC(*input_values[i], /*may_borrow=*/false));
      ASSIGN_OR_RETURN(const std::unique_ptr<TF_Tensor> kept, ToC(std::move(copy)));
      partial.values.push_back(*kept);
      partial.inputs.push_back(inputs[i]);
    }
    if (output_count + target_count == 0) return absl::OkStatus();
    std::vector<TF_Tensor*> values;
    for (TF_Tensor& value : partial.values) values.push_back(&value);
    return Run(*session, nullptr, partial.inputs, values.data(), std::span(outputs, output_count),
               output_values, std::span(targets, target_count));
  });
}

void TF_DeletePRunHandle(const char* handle) {
  delete reinterpret_cast<const runnel::capi::PartialRun*>(handle);
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  session->is_closed = true;
  *status = {};
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  delete session;
  *status = {};
}
