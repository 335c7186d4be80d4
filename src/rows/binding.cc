#include "rows/binding.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "core/shapes.h"
#include "core/status.h"
#include "formats/csv_layout.h"
#include "formats/suggest.h"

namespace runnel::rows {
namespace {

// The value under that name, or under one that differs in case.
template <class T>
const T* FindNamed(const std::map<std::string, T>& values, const std::string& name) {
  if (const auto exact = values.find(name); exact != values.end()) return &exact->second;
  const auto found = std::find_if(values.begin(), values.end(), [&](const auto& entry) {
    return HeadingKey(entry.first) == HeadingKey(name);
  });
  return found == values.end() ? nullptr : &found->second;
}

// How many values a row has for an input of that shape.
int64_t RowWidth(const Shape& shape) {
  return !shape.has_rank() ? Shape::kUnknown : shape.rank() <= 1 ? 1 : SubShape(shape, 1).num_elements();
}

class Binder {
 public:
  Binder(Reader& reader, const std::vector<TensorInfo>& inputs, const RowOptions& options)
      : reader_(reader), inputs_(inputs), options_(options) {
    for (int column = 0; column < std::ssize(reader.columns()); ++column)
      by_key_.emplace(HeadingKey(reader.columns()[column]), column);
  }

  absl::StatusOr<ColumnBinding> Run() {
    RETURN_IF_ERROR(CheckBindings());
    for (const std::string& name : options_.keep) {
      ASSIGN_OR_RETURN(binding_.kept.emplace_back(), Require(name, "to keep"));
      used_.insert(binding_.kept.back());
    }
    for (const TensorInfo& input : inputs_) {
      ASSIGN_OR_RETURN(binding_.inputs.emplace_back(), BindInput(input));
    }
    for (const auto& [name, meaning] : options_.empty) {
      if (!name.empty() && !explained_.contains(&meaning))
        return NotFound("no input reads the column ", name, ", whose empty cells are given a meaning");
    }
    RETURN_IF_ERROR(reader_.Select({used_.begin(), used_.end()}, {numeric_.begin(), numeric_.end()}));
    return std::move(binding_);
  }

 private:
  absl::Status CheckBindings() const {
    std::map<std::string, bool> targets;
    std::vector<std::string> names;
    for (const TensorInfo& input : inputs_) {
      names.push_back(input.name);
      for (const TensorInfo& feature : input.features) names.push_back(feature.name);
    }
    for (const std::string& name : names) targets[name] = true;
    for (const auto& [target, columns] : options_.bindings) {
      if (FindNamed(targets, target) == nullptr)
        return NotFound("there is no input ", target, " to bind among ", ListSome(names));
      if (columns.empty()) return Invalid(target, " is bound to no column");
    }
    return absl::OkStatus();
  }

  // Negative if there is none.
  absl::StatusOr<int> Find(const std::string& name) const {
    std::vector<int> found, exact;
    for (auto [entry, end] = by_key_.equal_range(HeadingKey(name)); entry != end && !name.empty(); ++entry) {
      found.push_back(entry->second);
      if (reader_.columns()[entry->second] == name) exact.push_back(entry->second);
    }
    if (!exact.empty()) found = exact;
    if (found.size() > 1)
      return Invalid("columns ", found[0] + 1, " and ", found[1] + 1, " both have the name ", name);
    return found.empty() ? -1 : found[0];
  }

  // A column that the user has named. kAbsent stands for one that is missing from a table, and has a meaning.
  absl::StatusOr<int> Require(const std::string& name, std::string_view purpose) {
    ASSIGN_OR_RETURN(int column, Find(name));
    if (column >= 0) return column;
    if (absl::SimpleAtoi(name, &column) && !reader_.traits().is_open && column >= 0 &&
        column < std::ssize(reader_.columns()))
      return column;
    if (purpose != "to keep" && FindNamed(options_.empty, name) != nullptr) {
      if (!reader_.traits().is_open) return BoundColumn::kAbsent;
      by_key_.emplace(HeadingKey(name), column = reader_.AddColumn(name));
      return column;
    }
    const std::vector<std::string_view> choices(reader_.columns().begin(), reader_.columns().end());
    return NotFound("there is no column ", name, " ", purpose, " among ", Listing(),
                    DidYouMean(name, choices));
  }

  std::string Listing() const {
    std::vector<std::string> names;
    for (int column = 0; column < std::ssize(reader_.columns()); ++column)
      names.push_back(reader_.columns()[column].empty() ? Cat(column) : reader_.columns()[column]);
    return names.empty() ? "none" : ListSome(names);
  }

  absl::StatusOr<BoundValue> BindInput(const TensorInfo& input) {
    const auto is_bound = [&](const TensorInfo& target) {
      return FindNamed(options_.bindings, target.name) != nullptr;
    };
    if (input.features.empty() || is_bound(input)) return Bind(input);
    const int whole = reader_.traits().whole;
    if (whole >= 0 && options_.empty.empty() &&
        std::none_of(input.features.begin(), input.features.end(), is_bound)) {
      used_.insert(whole);
      return BoundValue{input, {{whole}}};
    }
    BoundValue bound{input};
    for (const TensorInfo& feature : input.features) {
      ASSIGN_OR_RETURN(bound.features.emplace_back(), Bind(feature, /*is_feature=*/true));
    }
    return bound;
  }

  absl::StatusOr<BoundValue> Bind(const TensorInfo& target, bool is_feature = false) {
    std::vector<std::string> names, spellings;
    std::vector<int> columns;
    if (const auto* given = FindNamed(options_.bindings, target.name)) {
      names = *given;
    } else {
      ASSIGN_OR_RETURN(columns, Infer(target, is_feature));
      if (columns.empty()) names = {target.name};
    }
    for (const std::string& name : names) {
      const absl::StatusOr<std::vector<int>> column =
          RequireAll(name, Cat("for ", is_feature ? "the feature " : "", target.ToString()));
      if (absl::IsNotFound(column.status()) && FindNamed(options_.bindings, target.name) == nullptr)
        return NotFound(column.status().message(), "; bind it, as ", target.name, "=COLUMN",
                        RowWidth(target.shape) != 1 && !is_feature ? ",COLUMN" : "");
      RETURN_IF_ERROR(column.status());
      columns.insert(columns.end(), column->begin(), column->end());
      spellings.resize(columns.size(), name);
    }
    BoundValue bound{target};
    for (const int column : columns) {
      const std::string& name = column >= 0 ? reader_.columns()[column] : spellings[bound.columns.size()];
      const std::string* meaning = FindNamed(options_.empty, name.empty() ? Cat(column) : name);
      explained_.insert(meaning);
      if (meaning == nullptr) meaning = FindNamed(options_.empty, "");
      bound.columns.push_back({column, meaning != nullptr ? std::optional(*meaning) : std::nullopt});
      if (column < 0) continue;
      used_.insert(column);
      if (target.dtype != DType::kString) numeric_.insert(column);
    }
    return bound;
  }

  // Whether they have no names, or ones that count up, as f0, f1 and f2 do.
  bool AreNumbered(const std::vector<int>& columns) const {
    const std::string& first = reader_.columns()[columns[0]];
    const std::string stem = first.substr(0, first.find_last_not_of("0123456789") + 1);
    const int start = first.ends_with('1') ? 1 : 0;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (reader_.columns()[columns[i]] != (first.empty() ? "" : Cat(stem, start + i))) return false;
    }
    return true;
  }

  // Those that one name stands for, which may be "FIRST..LAST".
  absl::StatusOr<std::vector<int>> RequireAll(const std::string& name, std::string_view purpose) {
    const size_t dots =
        reader_.traits().is_ordered && Find(name).value_or(0) < 0 ? name.find("..") : std::string::npos;
    ASSIGN_OR_RETURN(const int first, Require(name.substr(0, dots), purpose));
    if (dots == std::string::npos) return std::vector{first};
    ASSIGN_OR_RETURN(const int last, Require(name.substr(dots + 2), purpose));
    if (first < 0 || last < first) return Invalid("the columns ", name, " do not lie in that order");
    std::vector<int> columns(last - first + 1);
    std::iota(columns.begin(), columns.end(), first);
    return columns;
  }

  // The columns of a target that is not bound, or none.
  absl::StatusOr<std::vector<int>> Infer(const TensorInfo& target, bool is_feature) {
    const Reader::Traits& traits = reader_.traits();
    std::vector<int> others;  // Those that could be a model's only input.
    for (int column = traits.first_data;
         column < std::ssize(reader_.columns()) && inputs_.size() == 1 && !is_feature; ++column) {
      if (std::count(binding_.kept.begin(), binding_.kept.end(), column) == 0 ||
          std::ssize(reader_.columns()) == traits.first_data + 1)
        others.push_back(column);
    }
    const int64_t width = RowWidth(target.shape), count = std::ssize(others);
    const bool takes_all =
        traits.is_ordered && count > 1 && (Compatible(width, count) || target.shape.num_elements() == count);
    ASSIGN_OR_RETURN(const int named, Find(target.name));
    // An input x of width 3 takes all of x, y and z. A file's name is not what an input called "file" wants.
    const bool is_label = named < traits.first_data && !traits.is_ordered;
    if (named >= 0 && !is_label && !(takes_all && Known(width))) return std::vector{named};
    std::vector<int> numbered;
    for (int column = 0; column >= 0 && traits.is_ordered;) {
      ASSIGN_OR_RETURN(column, Find(Cat(target.name, "_", numbered.size())));
      if (column >= 0) numbered.push_back(column);
    }
    if (!numbered.empty()) return numbered;
    if (FindNamed(options_.empty, target.name) != nullptr || (!takes_all && count != 1))
      return std::vector<int>();
    // A model does not name the columns of a matrix, so a file that has them in another order would give
    // wrong answers.
    if (takes_all && !AreNumbered(others)) {
      std::vector<std::string> names;
      for (const int column : others) names.push_back(reader_.columns()[column]);
      constexpr size_t kMostListed = 12;
      return Invalid(
          "only you can tell which columns ", target.ToString(), " takes, and in which order; bind it, as ",
          target.name, "=",
          names.size() > kMostListed ? Cat(names[0], "..", names.back()) : absl::StrJoin(names, ","));
    }
    return others;
  }

  Reader& reader_;
  const std::vector<TensorInfo>& inputs_;
  const RowOptions& options_;
  std::multimap<std::string, int> by_key_;
  ColumnBinding binding_;
  std::set<int> used_, numeric_;
  std::set<const std::string*> explained_;  // The meanings of empty cells that have found their column.
};

}  // namespace

std::vector<CsvInput> WantedColumns(const std::vector<TensorInfo>& inputs, const RowOptions& options) {
  std::vector<CsvInput> wanted;
  // A number is a column's position, and must not make a row of data pass for the header.
  const auto add = [&](const std::string& name, DType dtype, int64_t width) {
    int position = 0;
    wanted.push_back(
        {absl::SimpleAtoi(name, &position) ? Cat("column at position ", name) : name, dtype, width});
  };
  const auto add_target = [&](const TensorInfo& target, int64_t width) {
    const std::vector<std::string>* columns = FindNamed(options.bindings, target.name);
    if (columns == nullptr)
      return add(target.name, target.dtype,
                 inputs.size() + options.keep.size() > 1 ? Shape::kUnknown : width);
    for (const std::string& column : *columns)
      add(column.substr(0, column.find("..")), target.dtype,
          columns->size() + options.keep.size() + inputs.size() > 2 || column.find("..") != std::string::npos
              ? Shape::kUnknown
              : width);
  };
  for (const TensorInfo& input : inputs) {
    if (input.features.empty()) add_target(input, RowWidth(input.shape));
    for (const TensorInfo& feature : input.features) add_target(feature, Shape::kUnknown);
  }
  for (const std::string& name : options.keep) add(name, DType::kFloat32, Shape::kUnknown);
  return wanted;
}

absl::StatusOr<ColumnBinding> BindColumns(Reader& reader, const std::vector<TensorInfo>& inputs,
                                          const RowOptions& options) {
  return Binder(reader, inputs, options).Run();
}

std::string ColumnName(const Reader& reader, int column) {
  if (column < 0) return "a missing column";
  return Cat("column ", reader.columns()[column].empty() ? Cat(column + 1) : reader.columns()[column]);
}

}  // namespace runnel::rows
