// Saving a training run so that it can go on: a V2 checkpoint whose keys docs/distributed.md lists.
#include <numeric>

#include "api/plan_impl.h"
#include "core/shapes.h"
#include "core/variable.h"
#include "distributed/communicator.h"
#include "formats/checkpoint.h"
#include "runnel/training.h"

namespace runnel {
namespace {

constexpr int64_t kProgressVersion = 1;
constexpr const char* kVersionKey = "runnel/version";
constexpr const char* kIteratorsKey = "runnel/iterators";
constexpr std::string_view kVariablePrefix = "variables/";

// The ranks of a step, which are this process alone unless it is distributed.
class Party {
 public:
  Party(const Plan& step, const RunOptions& run)
      : ranks_(step.impl().is_distributed ? Communicator::OfProcess() : alone_), run_(run) {}

  int rank() const { return ranks_.rank(); }
  int size() const { return ranks_.size(); }

  absl::Status Agree(const absl::Status& mine) {
    return mine.ok() ? ranks_.Handshake(run_, "save or restore its training", 0).status()
                     : ranks_.Fail(run_, mine);
  }

  absl::StatusOr<std::vector<std::string>> Gather(const absl::StatusOr<std::string>& mine) {
    if (!mine.ok()) return Agree(mine.status());
    ASSIGN_OR_RETURN(const Communicator::Numbers sizes,
                     ranks_.Handshake(run_, "save its training", std::ssize(*mine)));
    std::string all(std::reduce(sizes.begin(), sizes.end()), '\0');
    RETURN_IF_ERROR(
        ranks_.Gather(std::as_bytes(std::span(*mine)), sizes, std::as_writable_bytes(std::span(all)).data()));
    std::vector<std::string> parts;
    size_t start = 0;
    for (const int64_t size : sizes) parts.push_back(all.substr(std::exchange(start, start + size), size));
    return parts;
  }

 private:
  Communicator alone_;
  Communicator& ranks_;
  const std::unique_lock<std::mutex> lock_ = ranks_.Lock();
  const RunOptions& run_;
};

// Those that have a value, by their keys.
std::map<std::string, std::shared_ptr<Variable>> VariablesOf(const Plan& step) {
  std::map<std::string, std::shared_ptr<Variable>> variables;
  for (const auto& [name, handle] : step.impl().session->environment().state().List(Variable::kKind)) {
    const auto variable = std::static_pointer_cast<Variable>(handle);
    if (variable->initialized()) variables.emplace(Cat(kVariablePrefix, name), variable);
  }
  return variables;
}

absl::Status WriteProgress(const Plan& step, const std::vector<std::string>& iterators,
                           const std::string& prefix) {
  const FileSystem files;
  if (files.Exists(prefix + ".index"))
    return absl::AlreadyExistsError(Cat("there is already a checkpoint ", prefix));
  std::map<std::string, Tensor> values = {{kIteratorsKey, Tensor::Vector(iterators)},
                                          {kVersionKey, Tensor::Scalar(kProgressVersion)}};
  for (const auto& [key, variable] : VariablesOf(step)) {
    ASSIGN_OR_RETURN(values[key], variable->Read());
  }
  std::vector<SavedTensor> tensors;
  for (const auto& [key, value] : values) {
    ASSIGN_OR_RETURN(SavedTensor saved, SavedTensor::Create(key, "", value));
    tensors.push_back(std::move(saved));
  }
  return WriteCheckpointV2(files, prefix, tensors);
}

// Everything is read and checked before anything changes.
absl::Status ReadProgress(const Plan& step, Iterator& batches, const Party& party, const std::string& prefix,
                          const RunOptions& run) {
  Context context(step.impl().session->environment(), run);
  ASSIGN_OR_RETURN(const Checkpoint file, Checkpoint::Open(FileSystem(), prefix));
  if (!file.Has(kVersionKey)) return Invalid(prefix, " is a checkpoint, but not one that SaveTraining wrote");
  ASSIGN_OR_RETURN(const Tensor version, file.Read(context, {.key = kVersionKey, .dtype = DType::kInt64}));
  if (version.size() != 1 || *version.data<int64_t>() > kProgressVersion)
    return Unimplemented(prefix, " is from a newer release");
  ASSIGN_OR_RETURN(const Tensor iterators,
                   file.Read(context, {.key = kIteratorsKey, .dtype = DType::kString}));
  if (iterators.size() != party.size()) {
    return FailedPrecondition(prefix, " was saved by ", iterators.size(), " ranks, but this job has ",
                              party.size());
  }
  std::vector<std::pair<std::shared_ptr<Variable>, Tensor>> values;
  for (const auto& [key, variable] : VariablesOf(step)) {
    // One that the saving process never read has its first value still.
    if (!file.Has(key)) continue;
    ASSIGN_OR_RETURN(Tensor value, file.Read(context, {.key = key, .dtype = variable->dtype()}));
    if (!Compatible(value.shape(), variable->static_shape())) {
      return FailedPrecondition(prefix, " holds a ", value.shape(), " for ", variable->name(), ", which is ",
                                variable->static_shape());
    }
    values.emplace_back(variable, std::move(value));
  }
  for (const std::string& name : step.impl().trained) {
    if (!file.Has(Cat(kVariablePrefix, name))) return FailedPrecondition(prefix, " has no value for ", name);
  }
  RETURN_IF_ERROR(Within(prefix, batches.Restore(iterators.data<std::string>()[party.rank()], run)));
  for (auto& [variable, value] : values) RETURN_IF_ERROR(variable->Assign(std::move(value)));
  return absl::OkStatus();
}

}  // namespace

absl::Status SaveTraining(const Plan& step, Iterator& batches, const std::string& prefix,
                          const RunOptions& run) {
  return Catching([&]() -> absl::Status {
    Party party(step, run);
    ASSIGN_OR_RETURN(const std::vector<std::string> iterators, party.Gather(batches.Save(run)));
    return party.Agree(party.rank() == 0 ? WriteProgress(step, iterators, prefix) : absl::OkStatus());
  });
}

absl::Status RestoreTraining(const Plan& step, Iterator& batches, const std::string& prefix,
                             const RunOptions& run) {
  return Catching([&]() -> absl::Status {
    Party party(step, run);
    return party.Agree(ReadProgress(step, batches, party, prefix, run));
  });
}

}  // namespace runnel
