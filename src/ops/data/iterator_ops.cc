// Iterators as resources of a session.
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "ops/data/pipeline.h"
#include "ops/data/stages.h"
#include "ops/lists/optional.h"

namespace runnel::data {
namespace {

// What SerializeIterator gives.
struct IteratorState final : Object {
  static constexpr std::string_view kKind = "an iterator's state";
  std::string_view kind() const override { return kKind; }
  std::string bytes;
};

// Thread-safe.
class IteratorResource final : public Object {
 public:
  static constexpr std::string_view kKind = "an iterator";

  IteratorResource(std::string name, std::vector<TensorType> types)
      : name_(std::move(name)), types_(std::move(types)) {}
  std::string_view kind() const override { return kKind; }
  const std::string& name() const { return name_; }

  // Runs `action` with the pass, which is null before MakeIterator, to itself.
  absl::Status Use(Context& context, FunctionRef<absl::Status(std::unique_ptr<Pipeline>&)> action) {
    if (user_.load() == std::this_thread::get_id())
      return FailedPrecondition("an iterator cannot read from itself");
    std::unique_lock lock(mutex_);
    while (!free_.wait_for(lock, std::chrono::milliseconds(10),
                           [&] { return user_.load() == std::thread::id(); })) {
      RETURN_IF_ERROR(context.CheckInterrupt());
    }
    user_ = std::this_thread::get_id();
    lock.unlock();
    const auto release = [](IteratorResource* self) {
      const std::lock_guard relock(self->mutex_);
      self->user_ = std::thread::id();
      self->free_.notify_one();
    };
    const std::unique_ptr<IteratorResource, decltype(release)> held(this, release);
    return action(pipeline_);
  }

  absl::Status UseInitialized(Context& context, FunctionRef<absl::Status(Pipeline&)> action) {
    return Use(context, [&](std::unique_ptr<Pipeline>& pipeline) {
      return pipeline ? action(*pipeline)
                      : FailedPrecondition("the iterator has no dataset; run its initializer first");
    });
  }

  absl::Status Start(Context& context, const Tensor& handle, std::unique_ptr<Pipeline>& pipeline) const {
    ASSIGN_OR_RETURN(DatasetPtr dataset, DatasetOf(handle));
    RETURN_IF_ERROR(Accepts(dataset->types()));
    pipeline.reset();
    pipeline = std::make_unique<Pipeline>(context, std::move(dataset));
    return absl::OkStatus();
  }

  absl::Status Accepts(std::span<const TensorType> types) const {
    if (types.size() != types_.size()) {
      return Invalid("the iterator has ", types_.size(), " components, not ", types.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i].dtype == types_[i].dtype && Compatible(types[i].shape, types_[i].shape)) continue;
      return Invalid("component ", i, " of the iterator is ", types_[i].dtype, types_[i].shape, ", not ",
                     types[i].dtype, types[i].shape);
    }
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const std::vector<TensorType> types_;
  std::mutex mutex_;
  std::condition_variable free_;
  std::atomic<std::thread::id> user_{};
  std::unique_ptr<Pipeline> pipeline_;
};

using IteratorHandle = std::shared_ptr<IteratorResource>;

// The base of the ops whose outputs are all scalars.
struct ScalarOutputs {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape(); }
};

struct NamedIterator : ScalarOutputs {
  std::string name;
  std::vector<TensorType> types;
  std::shared_ptr<const Function> factory;  // Of a one-shot iterator.

  static NamedIterator Parse(NodeSpec& node) {
    const std::string shared = node.GetOr<std::string>("shared_name", "");
    const auto* factory = node.attrs().Get<SourceFunction>("dataset_factory");
    return {{},
            shared.empty() ? std::string(node.name()) : shared,
            DeclaredTypes(node.op(), node),
            factory ? FunctionOf(*factory, node.name()) : nullptr};
  }

  absl::Status Run(Context& context, Tensor& handle) const {
    const IteratorHandle iterator = context.environment().state().FindOrCreate<IteratorResource>(
        name, [&] { return std::make_shared<IteratorResource>(name, types); });
    RETURN_IF_ERROR(iterator->Accepts(types));
    handle = ResourceTensor(iterator);
    if (factory == nullptr) return absl::OkStatus();
    return iterator->Use(context, [&](std::unique_ptr<Pipeline>& pipeline) {
      if (pipeline) return absl::OkStatus();
      ASSIGN_OR_RETURN(const Tensor dataset,
                       Closure{factory, {}}.CallForScalar(context, {}, DType::kVariant, "dataset_factory"));
      return iterator->Start(context, dataset, pipeline);
    });
  }
};

struct AnonymousIterator {
  std::vector<TensorType> types;

  static AnonymousIterator Parse(NodeSpec& node) { return {DeclaredTypes(node.op(), node)}; }

  absl::Status Run(Context& /*context*/, Tensor& handle, Outputs deleter) const {
    static std::atomic<int64_t> count{0};
    handle = ResourceTensor(std::make_shared<IteratorResource>(Cat("_anonymous_", count++), types));
    for (Tensor& unused : deleter) unused = VariantTensor(nullptr);
    return absl::OkStatus();
  }
};

struct MakeIterator {
  static absl::Status Run(Context& context, const Tensor& dataset, const Tensor& handle) {
    ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
    return iterator->Use(context, [&](std::unique_ptr<Pipeline>& pipeline) {
      return iterator->Start(context, dataset, pipeline);
    });
  }
};

struct DeleteIterator {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& /*deleter*/) {
    ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
    return iterator->Use(context, [](std::unique_ptr<Pipeline>& pipeline) {
      pipeline.reset();
      return absl::OkStatus();
    });
  }
};

// Empty at the end.
absl::StatusOr<Element> NextOf(Context& context, const Tensor& handle) {
  ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
  Element element;
  RETURN_IF_ERROR(iterator->UseInitialized(context, [&](Pipeline& pipeline) {
    const absl::StatusOr<bool> more = pipeline.Next(context, element);
    if (more.ok() && !*more) element.clear();
    return more.status();
  }));
  return element;
}

struct GetNext : ElementOutputs {
  static GetNext Parse(NodeSpec& node) { return {ElementOutputs::Parse(node)}; }

  absl::Status Run(Context& context, const Tensor& handle, Outputs outputs) const {
    ASSIGN_OR_RETURN(Element element, NextOf(context, handle));
    return element.empty() ? OutOfRange("End of sequence") : Give(element, outputs);
  }
};

struct GetNextAsOptional : ScalarOutputs {
  std::vector<TensorType> types;

  static GetNextAsOptional Parse(NodeSpec& node) { return {{}, DeclaredTypes(node.op(), node)}; }

  absl::Status Run(Context& context, const Tensor& handle, Tensor& optional) const {
    ASSIGN_OR_RETURN(Element element, NextOf(context, handle));
    if (!element.empty()) RETURN_IF_ERROR(CheckElement(element, types));
    optional = VariantTensor(element.empty() ? std::make_shared<Optional>()
                                             : std::make_shared<Optional>(std::move(element)));
    return absl::OkStatus();
  }
};

// The iterators whose handles have been made strings. It does not keep them alive.
struct PublishedIterator final : Object {
  static constexpr std::string_view kKind = "a published iterator";
  std::string_view kind() const override { return kKind; }
  std::weak_ptr<IteratorResource> iterator;
};

struct ToStringHandle : ScalarOutputs {
  static absl::Status Run(Context& context, const Tensor& handle, Tensor& text) {
    ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
    context.environment().state().FindOrCreate<PublishedIterator>(iterator->name(), [&] {
      auto published = std::make_shared<PublishedIterator>();
      published->iterator = iterator;
      return published;
    });
    text = Tensor::Scalar(iterator->name());
    return absl::OkStatus();
  }
};

struct FromStringHandle : ScalarOutputs {
  std::vector<TensorType> types;  // Empty when it accepts any.

  static FromStringHandle Parse(NodeSpec& node) {
    if (node.Get<std::vector<DType>>("output_types").empty()) return {};
    return {{}, DeclaredTypes(node.op(), node)};
  }

  absl::Status Run(Context& context, const Tensor& text, Tensor& handle) const {
    ASSIGN_OR_RETURN(const std::string_view name, ScalarString(text, "string_handle"));
    for (const auto& [key, object] : context.environment().state().List(PublishedIterator::kKind)) {
      if (key != name) continue;
      const IteratorHandle iterator = static_cast<PublishedIterator&>(*object).iterator.lock();
      if (iterator == nullptr) return NotFound("the iterator '", name, "' no longer exists");
      handle = ResourceTensor(iterator);
      return types.empty() ? absl::OkStatus() : iterator->Accepts(types);
    }
    return Invalid(Summarize(text, 1), " is not the handle of an iterator");
  }
};

struct Serialize {
  static absl::Status Run(Context& context, const Tensor& handle, Tensor& serialized) {
    ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
    auto state = std::make_shared<IteratorState>();
    serialized = VariantTensor(state).View({1});
    return iterator->UseInitialized(context, [&](Pipeline& pipeline) {
      ASSIGN_OR_RETURN(state->bytes, pipeline.Save(context));
      return absl::OkStatus();
    });
  }
};

struct Deserialize {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& serialized) {
    ASSIGN_OR_RETURN(const IteratorHandle iterator, ObjectOf<IteratorResource>(handle));
    ASSIGN_OR_RETURN(const std::shared_ptr<IteratorState> state, ObjectOf<IteratorState>(serialized));
    return iterator->UseInitialized(
        context, [&](Pipeline& pipeline) { return pipeline.Restore(context, state->bytes); });
  }
};

struct GetDevice : ScalarOutputs {
  static absl::Status Run(Context& /*context*/, const Tensor& /*handle*/, Tensor& device) {
    device = Tensor::Scalar<std::string>("/job:localhost/replica:0/task:0/device:CPU:0");
    return absl::OkStatus();
  }
};

// Handles that hold nothing: a stage that gets one keeps its own state, and uses the session's threads.
struct EmptyHandle {
  static absl::Status Run(Context& /*context*/, Tensor& handle, Outputs deleter) {
    handle = ResourceTensor(nullptr);
    for (Tensor& unused : deleter) unused = VariantTensor(nullptr);
    return absl::OkStatus();
  }
};

template <class T>
void HostAll(OpRegistry& ops, Effect effect, std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) ops.Host<T>(name, {effect});
}

}  // namespace

void RegisterIteratorOps(OpRegistry& ops) {
  HostAll<NamedIterator>(ops, Effect::kReads, {"Iterator", "IteratorV2", "OneShotIterator"});
  HostAll<AnonymousIterator>(ops, Effect::kReads,
                             {"AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3"});
  HostAll<MakeIterator>(ops, Effect::kWrites, {"MakeIterator"});
  HostAll<DeleteIterator>(ops, Effect::kWrites, {"DeleteIterator"});
  HostAll<GetNext>(ops, Effect::kWrites, {"IteratorGetNext", "IteratorGetNextSync"});
  HostAll<GetNextAsOptional>(ops, Effect::kWrites, {"IteratorGetNextAsOptional"});
  HostAll<ToStringHandle>(ops, Effect::kReads, {"IteratorToStringHandle"});
  HostAll<FromStringHandle>(ops, Effect::kReads, {"IteratorFromStringHandle", "IteratorFromStringHandleV2"});
  HostAll<Serialize>(ops, Effect::kReads, {"SerializeIterator"});
  HostAll<Deserialize>(ops, Effect::kWrites, {"DeserializeIterator"});
  HostAll<GetDevice>(ops, Effect::kNone, {"IteratorGetDevice", "ExperimentalIteratorGetDevice"});
  HostAll<EmptyHandle>(ops, Effect::kReads,
                       {"DummySeedGenerator", "DummyMemoryCache", "AnonymousMemoryCache", "ThreadPoolHandle",
                        "ExperimentalThreadPoolHandle"});
}

}  // namespace runnel::data
