// From a pipeline's elements to a plan's feeds, with ragged and sparse components taken apart.
#include <algorithm>

#include "api/plan_impl.h"
#include "core/shapes.h"
#include "core/status.h"
#include "runnel/dataset.h"

namespace runnel {
namespace {

// What TensorFlow calls the input for a part, given that of the first; or nothing.
std::string PartName(std::string_view first, Unpacked::Kind kind, size_t part) {
  constexpr std::string_view kSparseParts[] = {".indices", ".values", ".dense_shape"};
  if (part == 0) return std::string(first);
  if (kind == Unpacked::Kind::kSparse && first.ends_with(kSparseParts[0]))
    return Cat(first.substr(0, first.size() - kSparseParts[0].size()), kSparseParts[part]);
  return first.ends_with(".0") ? Cat(first.substr(0, first.size() - 1), part) : Cat(first, "_", part);
}

// The input for each part, if the signature has them all from `first` on.
std::optional<std::vector<size_t>> InputsForParts(const std::vector<TensorInfo>& inputs, size_t first,
                                                  const Unpacked& component) {
  std::vector<size_t> members;
  for (const Tensor& part : component.parts) {
    const std::string name = PartName(inputs[first].name, component.kind, members.size());
    const auto input =
        std::find_if(inputs.begin(), inputs.end(), [&](const TensorInfo& each) { return each.name == name; });
    if (input == inputs.end() || input->dtype != part.dtype() || !Compatible(input->shape, part.shape()))
      return std::nullopt;
    members.push_back(input - inputs.begin());
  }
  return members;
}

}  // namespace

absl::StatusOr<Feeder> Feeder::Create(std::vector<TensorInfo> inputs, Iterator& iterator,
                                      std::vector<InputBinding> bindings, std::string flag) {
  Feeder feeder;
  feeder.inputs_ = std::move(inputs), feeder.iterator_ = &iterator, feeder.types_ = iterator.types();
  feeder.bindings_ = std::move(bindings), feeder.flag_ = std::move(flag);
  const auto is_variant = [](const ComponentType& type) { return type.dtype == DType::kVariant; };
  if (std::none_of(feeder.types_.begin(), feeder.types_.end(), is_variant)) RETURN_IF_ERROR(feeder.Bind({}));
  return feeder;
}

// Each group of inputs that a ragged or sparse component fits stands as one input. It and all such components
// get a variant's dtype, and a shape that only they share, so that the usual rules choose among them.
absl::Status Feeder::Bind(const Element& first) {
  std::vector<ComponentType> types = types_;
  std::vector<Unpacked> unpacked(types.size());
  std::vector<TensorInfo> stand_ins = inputs_;
  std::vector<std::vector<size_t>> groups(inputs_.size());
  for (size_t c = 0; c < first.size(); ++c) {
    ASSIGN_OR_RETURN(unpacked[c], iterator_->Unpack(first[c]));
    const Tensor& head = unpacked[c].parts[0];
    if (types[c].dtype != DType::kVariant || head.dtype() == DType::kVariant) continue;
    if (unpacked[c].kind == Unpacked::Kind::kDense) {
      types[c].dtype = head.dtype(), types[c].shape = Shape::OfRank(head.rank());
      continue;
    }
    types[c].shape = {std::ssize(unpacked[c].parts), static_cast<int>(head.dtype()),
                      static_cast<int>(unpacked[c].parts[1].dtype()), head.rank()};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto members = InputsForParts(inputs_, i, unpacked[c]);
      // Inputs that are bound one by one are no group.
      const auto is_bound_apart = [&](const InputBinding& binding) {
        return std::any_of(members->begin() + 1, members->end(),
                           [&](size_t member) { return inputs_[member].name == binding.input; });
      };
      if (!members || members->size() <= groups[i].size() ||
          std::any_of(bindings_.begin(), bindings_.end(), is_bound_apart))
        continue;
      groups[i] = *members;
      stand_ins[i].dtype = DType::kVariant, stand_ins[i].shape = types[c].shape;
    }
  }
  std::vector<bool> is_member(inputs_.size());
  for (const std::vector<size_t>& group : groups) {
    for (size_t part = 1; part < group.size(); ++part) is_member[group[part]] = true;
  }
  std::vector<TensorInfo> heads;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!is_member[i]) heads.push_back(stand_ins[i]);
  }
  ASSIGN_OR_RETURN(const std::vector<int> chosen, BindInputs(heads, types, bindings_, flag_));
  components_.assign(inputs_.size(), 0), parts_.assign(inputs_.size(), -1);
  auto component = chosen.begin();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (is_member[i]) continue;
    components_[i] = *component;
    if (types[*component].dtype != types_[*component].dtype) parts_[i] = 0;
    for (size_t part = 0; part < groups[i].size(); ++part)
      components_[groups[i][part]] = *component, parts_[groups[i][part]] = static_cast<int>(part);
    ++component;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Element>> Feeder::Next(const RunOptions& run, const Plan* ahead) {
  absl::StatusOr<std::optional<Element>> feeds =
      read_ahead_ ? *std::exchange(read_ahead_, std::nullopt) : Read(run);
  if (!feeds.ok() || !*feeds || ahead == nullptr) return feeds;
  const auto& devices = ahead->impl().session->devices();
  if (devices.size() == 1) return feeds;
  const absl::StatusOr<std::optional<Element>>& next = read_ahead_.emplace(Read(run));
  if (next.ok() && *next) devices.front()->Stage(**next);
  return feeds;
}

absl::StatusOr<std::optional<Element>> Feeder::Read(const RunOptions& run) {
  ASSIGN_OR_RETURN(const std::optional<Element> next, iterator_->Next(run));
  if (!next) return std::nullopt;
  const Element& element = *next;
  if (element.size() != types_.size())
    return Invalid("the element has other components than its pipeline declares");
  if (components_.size() != inputs_.size()) RETURN_IF_ERROR(Bind(element));
  std::vector<Tensor> feeds;
  std::vector<Unpacked> unpacked(element.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    std::vector<Tensor>& parts = unpacked[components_[i]].parts;
    if (parts_[i] >= 0 && parts.empty()) {
      ASSIGN_OR_RETURN(unpacked[components_[i]], iterator_->Unpack(element[components_[i]]));
    }
    if (parts_[i] >= std::ssize(parts))
      return Invalid("component ", components_[i], " has no part for the input ", inputs_[i].name);
    feeds.push_back(parts_[i] < 0 ? element[components_[i]] : parts[parts_[i]]);
  }
  return feeds;
}

}  // namespace runnel
