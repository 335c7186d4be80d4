// Which component of a pipeline's elements fills each input.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/shapes.h"
#include "core/status.h"
#include "frontends/tensorflow/request.h"
#include "runnel/dataset.h"

namespace runnel {
namespace {

bool Fits(const ComponentType& component, const TensorInfo& input) {
  return (input.dtype == DType::kInvalid || component.dtype == input.dtype) &&
         Compatible(component.shape, input.shape);
}

template <class Test>
std::vector<int> IndicesWhere(const std::vector<ComponentType>& components, const Test& test) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(components); ++i) {
    if (test(components[i], i)) found.push_back(i);
  }
  return found;
}

std::string ListComponents(const std::vector<ComponentType>& components) {
  std::string text = "; the components are";
  for (size_t i = 0; i < components.size(); ++i) {
    const ComponentType& component = components[i];
    text += Cat(i == 0 ? " " : ", ", i, component.name.empty() ? "" : " ", component.name, ": ",
                component.dtype, component.shape);
  }
  return text;
}

// What could fill an input, whatever the others take.
absl::StatusOr<std::vector<int>> Candidates(const TensorInfo& input,
                                            const std::vector<ComponentType>& components,
                                            const std::vector<InputBinding>& bindings) {
  const auto is_own = [&](const InputBinding& binding) { return binding.input == input.name; };
  if (std::count_if(bindings.begin(), bindings.end(), is_own) > 1)
    return Invalid(input.name, " is bound twice");
  const auto given = std::find_if(bindings.begin(), bindings.end(), is_own);
  const InputBinding wanted = given != bindings.end() ? *given : InputBinding{input.name, input.name};
  const std::vector<int> named = IndicesWhere(components, [&](const ComponentType& component, int index) {
    using Source = decltype(wanted.component);
    return wanted.component == Source(index) ||
           (!component.name.empty() && wanted.component == Source(component.name));
  });
  if (!named.empty()) return named;
  if (given != bindings.end())
    return NotFound("there is no such component to bind to ", input.name, ListComponents(components));
  return IndicesWhere(components,
                      [&](const ComponentType& component, int) { return Fits(component, input); });
}

}  // namespace

absl::StatusOr<std::vector<int>> BindInputs(const std::vector<TensorInfo>& inputs,
                                            const std::vector<ComponentType>& components,
                                            const std::vector<InputBinding>& bindings,
                                            std::string_view flag) {
  for (const InputBinding& binding : bindings) {
    if (std::none_of(inputs.begin(), inputs.end(),
                     [&](const TensorInfo& input) { return input.name == binding.input; }))
      return NotFound("there is no input ", binding.input, " to bind among ", ListTensors(inputs));
  }
  std::vector<std::vector<int>> choices;
  std::vector<bool> is_given;
  std::vector<size_t> settled;
  for (const TensorInfo& input : inputs) {
    ASSIGN_OR_RETURN(choices.emplace_back(), Candidates(input, components, bindings));
    const bool is_single = choices.back().size() == 1;
    is_given.push_back(
        is_single && (components[choices.back()[0]].name == input.name ||
                      std::any_of(bindings.begin(), bindings.end(),
                                  [&](const InputBinding& binding) { return binding.input == input.name; })));
    if (is_single) settled.push_back(choices.size() - 1);
  }
  // An input with one candidate takes it from the others. If any assignment is the only one, this finds it.
  // Names rule that out: what is left over under another name, such as the labels, is no match.
  const bool has_names = std::any_of(components.begin(), components.end(),
                                     [](const ComponentType& component) { return !component.name.empty(); });
  for (size_t next = 0; next < settled.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
    const size_t owner = settled[next];
    for (size_t other = 0; other < inputs.size() && !choices[owner].empty(); ++other) {
      if (other == owner || is_given[other] || (has_names && choices[other].size() > 1)) continue;
      if (std::erase(choices[other], int{choices[owner][0]}) > 0 && choices[other].size() == 1)
        settled.push_back(other);
    }
  }

  std::vector<int> chosen;
  std::vector<std::string> open;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (choices[i].empty())
      return Invalid("nothing fills ", inputs[i].ToString(), ListComponents(components));
    chosen.push_back(choices[i][0]);
    const auto spell = [&](std::string* out, int component) {
      *out += Cat(flag, inputs[i].name, '=', component);
    };
    if (choices[i].size() > 1) open.push_back(absl::StrJoin(choices[i], " or ", spell));
  }
  if (open.empty()) return chosen;
  return Invalid("dtypes and shapes do not tell which component fills which input, so bind them: ",
                 absl::StrJoin(open, "; "), ListComponents(components));
}

}  // namespace runnel
