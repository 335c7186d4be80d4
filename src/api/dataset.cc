// Loading, describing and iterating the public Dataset.
#include "api/dataset_impl.h"
#include "api/model_impl.h"
#include "api/sessions.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "frontends/tensorflow/pipeline_graph.h"
#include "ops/array/packed_tensors.h"
#include "ops/data/pipeline.h"

namespace runnel {
namespace {

static_assert(kInfiniteCardinality == data::Cardinality::kInfinite &&
              kUnknownCardinality == data::Cardinality::kUnknown && kAutotune == data::kAutotune);

// The arguments that say something at a glance: no data, nor a flag that is off.
std::string ShortArguments(const data::Dataset& dataset) {
  constexpr int64_t kMaxShown = 4;
  std::string text;
  for (const InputGroup& group : dataset.stage()->groups) {
    if (group.count != 1 || group.name == "components" || group.name.ends_with("arguments")) continue;
    const Tensor& value = dataset.arguments()[group.start];
    if (kHandles.contains(value.dtype()) || value.rank() > 1 || value.size() == 0) continue;
    const std::string shown = Summarize(value, kMaxShown);
    if (shown != "false" && shown != "\"\"") text += Cat(text.empty() ? "" : ", ", group.name, '=', shown);
  }
  return text;
}

std::vector<ComponentType> ComponentsOf(const data::Dataset& dataset) {
  std::vector<ComponentType> components;
  std::vector<std::string> names = dataset.ComponentNames();
  if (names.size() != dataset.types().size()) names.assign(dataset.types().size(), "");
  for (const TensorType& type : dataset.types())
    components.push_back({type.dtype, type.shape, names[components.size()]});
  return components;
}

StageInfo DescribeStage(Context& context, const data::Dataset& dataset) {
  StageInfo info{std::string(dataset.stage()->kind()),
                 ShortArguments(dataset),
                 ComponentsOf(dataset),
                 dataset.Size(context).value(),
                 {}};
  for (const data::DatasetPtr& input : dataset.nested())
    info.inputs.push_back(DescribeStage(context, *input));
  return info;
}

}  // namespace

absl::StatusOr<Dataset::Impl::Instance> Dataset::Impl::Instantiate(const RunOptions& run) {
  const std::lock_guard lock(mutex_);
  if (instance_.session == nullptr) {
    ASSIGN_OR_RETURN(instance_.session, NewSession(options_));
  }
  return Catching([&]() -> absl::StatusOr<Instance> {
    Context context(instance_.session->environment(), run);
    if (instance_.dataset == nullptr) instance_.dataset = Make(context);
    return instance_;
  });
}

class Iterator::Impl {
 public:
  Impl(const Dataset::Impl::Instance& instance, Context context)
      : session_(instance.session), pipeline(context, instance.dataset) {}
  Context ContextFor(const RunOptions& run) const { return Context(session_->environment(), run); }

 private:
  const std::shared_ptr<Session> session_;  // Outlives the pipeline.

 public:
  data::Pipeline pipeline;
};

Iterator::Iterator(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Iterator::Iterator(Iterator&& other) noexcept = default;
Iterator& Iterator::operator=(Iterator&& other) noexcept = default;
Iterator::~Iterator() = default;

absl::StatusOr<std::optional<Element>> Iterator::Next(const RunOptions& run) {
  Context context = impl_->ContextFor(run);
  Element element;
  ASSIGN_OR_RETURN(const bool more, impl_->pipeline.Next(context, element));
  return more ? std::optional(std::move(element)) : std::nullopt;
}

std::vector<ComponentType> Iterator::types() const { return ComponentsOf(*impl_->pipeline.dataset()); }

absl::StatusOr<Unpacked> Iterator::Unpack(const Tensor& component) const {
  using enum Unpacked::Kind;
  if (component.dtype() != DType::kVariant || component.size() == 0) return Unpacked{kDense, {component}};
  Context context = impl_->ContextFor({});
  const bool is_sparse = ObjectOf<PackedTensor>(component.View({}, 0)).ok();
  if (!is_sparse && !ObjectOf<PackedRagged>(component.View({}, 0)).ok()) return Unpacked{kDense, {component}};
  ASSIGN_OR_RETURN(std::vector<Tensor> parts, (is_sparse ? UnpackSparse : UnpackRagged)(context, component));
  return Unpacked{is_sparse ? kSparse : parts.size() > 1 ? kRagged : kDense, std::move(parts)};
}

absl::StatusOr<std::string> Iterator::Save(const RunOptions& run) {
  Context context = impl_->ContextFor(run);
  return impl_->pipeline.Save(context);
}

absl::Status Iterator::Restore(std::string_view state, const RunOptions& run) {
  Context context = impl_->ContextFor(run);
  return impl_->pipeline.Restore(context, state);
}

absl::Status Iterator::SaveToFile(const std::string& path, const RunOptions& run) {
  ASSIGN_OR_RETURN(const std::string state, Save(run));
  return FileSystem().Write(path, state);
}

absl::Status Iterator::RestoreFromFile(const std::string& path, const RunOptions& run) {
  ASSIGN_OR_RETURN(const std::string state, FileSystem().Read(path));
  return Within(path, Restore(state, run));
}

absl::StatusOr<Dataset> Dataset::Load(const std::string& path, const SessionOptions& options,
                                      const RunOptions& run) {
  ASSIGN_OR_RETURN(const Model model, Model::Load(path, {.session = options}, run));
  return FromModel(model, run);
}

absl::StatusOr<Dataset> Dataset::FromModel(const Model& model, const RunOptions& run) {
  const std::shared_ptr<Session>& session = model.impl()->session();
  const auto recipe = [source = model.impl()->source()](Context& context) {
    return OrThrow(DatasetFromGraph(context, *source));
  };
  auto impl = std::make_shared<Impl>(recipe, session->environment().options(), session);
  RETURN_IF_ERROR(impl->Instantiate(run).status());
  return Dataset(std::move(impl));
}

bool Dataset::IsPipeline(const Model& model) { return PipelineResult(*model.impl()->source()).has_value(); }

absl::StatusOr<int64_t> Dataset::Cardinality() const {
  ASSIGN_OR_RETURN(const Impl::Instance instance, impl_->Instantiate());
  Context context(instance.session->environment());
  return instance.dataset->Size(context).value();
}

absl::StatusOr<StageInfo> Dataset::Describe() const {
  ASSIGN_OR_RETURN(const Impl::Instance instance, impl_->Instantiate());
  Context context(instance.session->environment());
  return DescribeStage(context, *instance.dataset);
}

absl::StatusOr<Iterator> Dataset::Iterate() const {
  ASSIGN_OR_RETURN(const Impl::Instance instance, impl_->Instantiate());
  return Catching([&]() -> absl::StatusOr<Iterator> {
    return Iterator(std::make_unique<Iterator::Impl>(instance, Context(instance.session->environment())));
  });
}

Dataset::Cursor Dataset::begin() const { return Cursor(Iterate()); }

Dataset::Cursor::Cursor(absl::StatusOr<Iterator> iterator) {
  if (!iterator.ok()) {
    current_.emplace(iterator.status());
    return;
  }
  iterator_ = *std::move(iterator);
  ++*this;
}

Dataset::Cursor& Dataset::Cursor::operator++() {
  current_.reset();
  if (!iterator_) return *this;
  absl::StatusOr<std::optional<Element>> next = iterator_->Next();
  if (!next.ok()) {
    current_.emplace(next.status());
    iterator_.reset();
  } else if (*next) {
    current_.emplace(**std::move(next));
  }
  return *this;
}

}  // namespace runnel
