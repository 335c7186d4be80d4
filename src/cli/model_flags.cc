#include "cli/model_flags.h"

#include "absl/strings/str_split.h"
#include "cli/status.h"
#include "runnel/feeds.h"

namespace runnel::cli {

void ModelFlags::Declare(Usage& usage) {
  usage.flags.insert(
      usage.flags.end(),
      {{"MODEL", "", "A SavedModel folder, a GraphDef (binary or text) or a TF1 .meta file", &path},
       {"--feed", "NAME=VALUE", "An input, as JSON or @FILE: .npy, .npz, .json, .csv, or any file's bytes",
        &feeds},
       {"--signature", "KEY", "Which signature (default: serving_default)", &signature},
       {"--tags", "A,B", "Which of a SavedModel's graphs (default: serve)", &tags},
       {"--checkpoint", "PREFIX", "Restore the variables from this checkpoint", &checkpoint},
       {"--map-weights", "", "Use the weights where they lie; nothing may write to their files meanwhile",
        &map_weights}});
}

absl::StatusOr<Model> ModelFlags::Load(const Settings& settings) const {
  RETURN_IF_ERROR(BaseRequest().status());
  const std::vector<std::string> tag_list = absl::StrSplit(tags, ',', absl::SkipEmpty());
  return Model::Load(path,
                     {.session = settings.session,
                      .tags = tag_list,
                      .checkpoint = checkpoint,
                      .map_weights = map_weights,
                      .read_on_demand = true},
                     settings.run);
}

absl::StatusOr<Request> ModelFlags::BaseRequest() const {
  Request request{.signature = signature};
  for (const std::string& feed : feeds) {
    const size_t equals = feed.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return WrongCall(Invalid("--feed takes NAME=VALUE, such as x=@x.npy or x=[1,2], but got ", feed));
    }
    request.feeds.push_back(feed.substr(0, equals));
  }
  return request;
}

std::optional<std::string_view> ModelFlags::FeedFor(const TensorInfo& input) const {
  const std::string prefix = input.name + "=";
  for (const std::string_view feed : feeds) {
    if (feed.starts_with(prefix)) return feed.substr(prefix.size());
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<Tensor>> ModelFlags::ReadFeeds(const std::vector<TensorInfo>& inputs,
                                                          const Settings& settings) const {
  std::string unfed;
  std::vector<Feed> unread;
  for (const TensorInfo& input : inputs) {
    const std::optional<std::string_view> value = FeedFor(input);
    if (!value && !random_inputs) unfed += Cat(unfed.empty() ? "" : ", ", input.ToString());
    if (value && !read_.contains({input.ToString(), std::string(*value)})) unread.push_back({*value, input});
  }
  const FeedReader reader(settings.session.max_memory);
  ASSIGN_OR_RETURN(const std::vector<Tensor> fresh, reader.ReadAll(unread));
  for (size_t i = 0; i < fresh.size(); ++i)
    read_[{unread[i].input.ToString(), std::string(unread[i].value)}] = fresh[i];
  if (!unfed.empty()) return Invalid("not fed: ", unfed);

  std::vector<Tensor> tensors;
  for (const TensorInfo& input : inputs) {
    const std::optional<std::string_view> value = FeedFor(input);
    absl::StatusOr<Tensor> tensor =
        value ? read_[{input.ToString(), std::string(*value)}] : reader.Random(input);
    if (!tensor.ok()) return Within(Cat("input ", input.name), tensor.status());
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

void InitFlags::Declare(Usage& usage) {
  usage.flags.push_back({"--init", "NODE", "Run this node once beforehand, with the same feeds", &nodes});
}

absl::Status InitFlags::Run(const Model& model, const ModelFlags& flags, const Settings& settings) const {
  ASSIGN_OR_RETURN(Request request, flags.BaseRequest());
  for (const std::string& node : nodes) {
    request.targets = {node};
    ASSIGN_OR_RETURN(const Plan plan, model.Compile(request, settings.run));
    ASSIGN_OR_RETURN(const std::vector<Tensor> feeds, flags.ReadFeeds(plan.inputs(), settings));
    RETURN_IF_ERROR(plan.RunInOrder(feeds, settings.run).status());
  }
  return absl::OkStatus();
}

void RunFlags::Declare(Usage& usage) {
  model.Declare(usage);
  usage.flags.insert(
      usage.flags.end(),
      {{"--fetch", "NAME", "An output (default: the signature's, or those nothing reads)", &fetches},
       {"--target", "NODE", "A node to run for its effect", &targets}});
  init.Declare(usage);
}

absl::StatusOr<Request> RunFlags::BaseRequest() const {
  ASSIGN_OR_RETURN(Request request, model.BaseRequest());
  request.fetches = fetches;
  request.targets = targets;
  return request;
}

absl::StatusOr<Request> RunFlags::RequestWithEveryInput(const Model& loaded) const {
  ASSIGN_OR_RETURN(Request request, BaseRequest());
  ASSIGN_OR_RETURN(const RequestInfo whole, loaded.Describe(request));
  request.feeds.clear();
  for (const TensorInfo& input : whole.inputs) request.feeds.push_back(input.name);
  return request;
}

absl::StatusOr<Request> RunFlags::MakeRequest(const Model& loaded) const {
  if (model.random_inputs) return RequestWithEveryInput(loaded);
  ASSIGN_OR_RETURN(Request request, BaseRequest());
  if (request.feeds.empty() && fetches.empty() && targets.empty()) {
    // Naming the outputs makes the plan take only the inputs that it cannot do without.
    ASSIGN_OR_RETURN(const RequestInfo whole, loaded.Describe(request));
    for (const TensorInfo& output : whole.outputs) request.fetches.push_back(output.name);
  }
  return request;
}

absl::StatusOr<ReadyRun> RunFlags::Prepare(const Settings& settings) const {
  ASSIGN_OR_RETURN(const Model loaded, model.Load(settings));
  ASSIGN_OR_RETURN(const Request request, MakeRequest(loaded));
  RETURN_IF_ERROR(init.Run(loaded, model, settings));
  ASSIGN_OR_RETURN(Plan plan, loaded.Compile(request, settings.run));
  ASSIGN_OR_RETURN(std::vector<Tensor> feeds, model.ReadFeeds(plan.inputs(), settings));
  return ReadyRun{std::move(plan), std::move(feeds)};
}

}  // namespace runnel::cli
