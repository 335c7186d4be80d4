#include "ops/host/signature.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "absl/strings/escaping.h"
#include "core/append_only_list.h"
#include "core/limits.h"
#include "graph/attr_reader.h"
#include "graph/core_ops.h"

namespace runnel {
namespace {

// Sorted by name. A line is parsed when its op is first used.
constexpr const char* kLines[] = {
// NOLINT(modernize-avoid-c-arrays): the file gives its length.
#include "ops/host/signatures.inc"
};

// Removes and returns the text up to the first `separator`, or all of it.
std::string_view Take(std::string_view& text, char separator) {
  const size_t end = std::min(text.find(separator), text.size());
  const std::string_view first = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return first;
}

Attr ParseDefault(std::string_view text) {
  const std::string_view kind = Take(text, ':');
  const auto parse = [&](const auto& parse_item) -> Attr {
    if (!kind.ends_with("[]")) return parse_item(std::string(text));
    std::vector<decltype(parse_item(""))> items;
    while (!text.empty()) items.push_back(parse_item(std::string(Take(text, ','))));
    return items;
  };
  if (kind.starts_with("bool")) return parse([](const std::string& item) { return item == "1"; });
  if (kind.starts_with("float")) {
    return parse([](const std::string& item) {
      float number = 0;
      std::from_chars(item.data(), item.data() + item.size(), number);  // Unlike strtof, in any locale.
      return number;
    });
  }
  if (kind.starts_with("type")) {
    return parse([](const std::string& item) { return DTypeFromName(item).value_or(DType::kInvalid); });
  }
  if (kind.starts_with("string")) {
    return parse([](const std::string& item) {
      std::string bytes;
      absl::CUnescape(item, &bytes);
      return bytes;
    });
  }
  if (kind.starts_with("shape")) {
    return parse([](const std::string& item) {
      if (item == "?") return Shape::UnknownRank();
      Shape shape;
      for (std::string_view sizes = item; !sizes.empty();)
        shape.push_back(std::stoll(std::string(Take(sizes, 'x'))));
      return shape;
    });
  }
  return parse([](const std::string& item) -> int64_t { return std::stoll(item); });
}

OpSignature ParseLine(std::string_view line) {
  Take(line, '|');
  OpSignature signature;
  signature.inputs = ParseArguments(Take(line, '|'));
  signature.outputs = ParseArguments(Take(line, '|'));
  std::vector<Attrs::Entry> defaults;
  for (std::string_view list = Take(line, '|'); !list.empty();) {
    std::string_view text = Take(list, ' ');
    const std::string_view name = Take(text, '=');
    defaults.emplace_back(name, ParseDefault(text));
  }
  signature.defaults = Attrs(std::move(defaults));
  signature.is_stateful = !line.empty();
  return signature;
}

template <class T>
const T& GetOrDefault(std::string_view name, const OpSignature& signature, const Attrs& attrs) {
  // The value belongs to the attributes, which outlive the reader.
  return AttrReader(attrs.Find(name) != nullptr ? attrs : signature.defaults).Get<T>(name);
}

// The length of an argument, or -1 when it is a list that the attributes say nothing of.
int64_t DeclaredLength(const OpSignature::Argument& argument, const Attrs& attrs) {
  if (argument.is_type_list) {
    const auto* dtypes = attrs.Get<std::vector<DType>>(argument.type_attr);
    return dtypes == nullptr ? -1 : static_cast<int64_t>(dtypes->size());
  }
  if (argument.count_attr.empty()) return 1;
  const auto* count = attrs.Get<int64_t>(argument.count_attr);
  return count == nullptr ? -1 : std::clamp<int64_t>(*count, 0, kMaxOutputs);
}

// Adds the lengths and dtypes that `attrs` leaves to the inputs, and then the defaults.
Attrs Complete(const OpSignature& signature, Attrs attrs, const Values& inputs) {
  auto unclaimed = static_cast<int64_t>(inputs.size());
  for (const OpSignature::Argument& argument : signature.inputs) {
    unclaimed -= std::max<int64_t>(DeclaredLength(argument, attrs), 0);
  }
  size_t next = 0;
  for (const OpSignature::Argument& argument : signature.inputs) {
    int64_t length = DeclaredLength(argument, attrs);
    if (length < 0) {
      // Lists that share a length share the inputs; of lists that do not, the first takes them all.
      const auto shares = [&](const OpSignature::Argument& other) {
        return argument.is_type_list ? other.type_attr == argument.type_attr
                                     : other.count_attr == argument.count_attr;
      };
      length = std::max<int64_t>(std::exchange(unclaimed, 0), 0) /
               std::count_if(signature.inputs.begin(), signature.inputs.end(), shares);
      if (!argument.is_type_list) attrs = attrs.With(std::string(argument.count_attr), length);
    }
    if (next + length > inputs.size()) break;
    if (!argument.type_attr.empty() && attrs.Find(argument.type_attr) == nullptr) {
      std::vector<DType> dtypes;
      for (Value input : std::span(inputs).subspan(next, length)) {
        dtypes.push_back(argument.is_ref && input.type().contents ? input.type().contents->dtype
                                                                  : input.dtype());
      }
      if (argument.is_type_list) {
        attrs = attrs.With(std::string(argument.type_attr), std::move(dtypes));
      } else if (length > 0) {
        attrs = attrs.With(std::string(argument.type_attr), dtypes.front());
      }
    }
    next += length;
  }
  std::vector<Attrs::Entry> entries;
  for (const Attrs::Entry& entry : signature.defaults.entries()) {
    if (attrs.Find(entry.first) == nullptr) entries.push_back(entry);
  }
  if (entries.empty()) return attrs;
  entries.insert(entries.end(), attrs.entries().begin(), attrs.entries().end());
  return Attrs(std::move(entries));
}

using NamedSignature = std::pair<std::string, OpSignature>;

AppendOnlyList<NamedSignature>& AddedSignatures() {
  static auto* const kAdded = new AppendOnlyList<NamedSignature>;
  return *kAdded;
}

}  // namespace

void AddSignature(std::string op, OpSignature signature) {
  AddedSignatures().Add({std::move(op), std::move(signature)});
}

std::vector<OpSignature::Argument> ParseArguments(std::string_view text) {
  std::vector<OpSignature::Argument> arguments;
  while (!text.empty()) {
    std::string_view type = Take(text, ' ');
    OpSignature::Argument& argument = arguments.emplace_back();
    argument.name = Take(type, ':');
    argument.is_ref = type.starts_with('&');
    type.remove_prefix(argument.is_ref ? 1 : 0);
    argument.is_type_list = type.starts_with('*');
    if (type.find('*') != std::string_view::npos) argument.count_attr = Take(type, '*');
    argument.dtype = DTypeFromName(type).value_or(DType::kInvalid);
    if (argument.dtype == DType::kInvalid) argument.type_attr = type;
  }
  return arguments;
}

const OpSignature* FindSignature(std::string_view op) {
  if (const auto* added =
          AddedSignatures().Find([&](const NamedSignature& each) { return each.first == op; }))
    return &added->second;
  struct Parsed {
    std::once_flag once;
    const OpSignature* signature = nullptr;
  };
  static std::array<Parsed, std::size(kLines)> parsed;
  const auto name_of = [](const char* line) { return std::string_view(line, std::strchr(line, '|') - line); };
  const auto* line = std::partition_point(std::begin(kLines), std::end(kLines),
                                          [&](const char* other) { return name_of(other) < op; });
  if (line == std::end(kLines) || name_of(*line) != op) return nullptr;
  Parsed& entry = parsed[line - std::begin(kLines)];
  std::call_once(entry.once, [&] { entry.signature = new OpSignature(ParseLine(*line)); });
  return entry.signature;
}

const OpSignature& SignatureOf(std::string_view op) {
  const OpSignature* signature = FindSignature(op);
  if (signature == nullptr) Throw(Unimplemented("Runnel has no op ", op));
  return *signature;
}

std::vector<DType> Expand(const OpSignature::Argument& argument, const OpSignature& signature,
                          const Attrs& attrs) {
  if (argument.is_type_list) return GetOrDefault<std::vector<DType>>(argument.type_attr, signature, attrs);
  const int64_t count =
      argument.count_attr.empty() ? 1 : GetOrDefault<int64_t>(argument.count_attr, signature, attrs);
  Require(count >= 0 && count <= kMaxOutputs, "attribute ", argument.count_attr, " is ", count,
          ", and must be from 0 to ", kMaxOutputs);
  if (count == 0) return {};
  const DType dtype =
      argument.type_attr.empty() ? argument.dtype : GetOrDefault<DType>(argument.type_attr, signature, attrs);
  std::vector<DType> dtypes(count, dtype);
  return dtypes;
}

std::vector<DType> OutputDTypes(const OpSignature& signature, const Attrs& attrs) {
  std::vector<DType> outputs;
  for (const OpSignature::Argument& argument : signature.outputs) {
    for (DType dtype : Expand(argument, signature, attrs)) outputs.push_back(dtype);
  }
  return outputs;
}

Binding Bind(const OpSignature& signature, const Attrs& attrs, const Values& inputs, bool is_kernel) {
  Binding binding{Complete(signature, attrs, inputs)};
  for (const OpSignature::Argument& argument : signature.inputs) {
    const std::vector<DType> dtypes = Expand(argument, signature, binding.attrs);
    binding.groups.push_back(
        {argument.name, static_cast<int>(binding.inputs.size()), static_cast<int>(dtypes.size())});
    for (DType dtype : dtypes) {
      if (const size_t position = binding.inputs.size(); position < inputs.size()) {
        const TensorType& given = inputs[position].type();
        Require(!argument.is_ref || given.dtype == DType::kResource, "input ", argument.name,
                " must be a variable or a handle, but is a plain ", given.dtype, " tensor");
        const bool is_reference = given.dtype == DType::kResource && dtype != DType::kResource;
        // A graph declares a resource's old kind of handle as a string, whose text Runnel does not make.
        const bool reads_text =
            !argument.is_ref && argument.name != "handle" && (is_kernel || argument.dtype == DType::kString);
        Require(!is_reference || given.contents || dtype != DType::kString || !reads_text, "input ",
                argument.name, " must be a string, but is the handle of a resource");
        const DType held = !is_reference ? given.dtype : given.contents ? given.contents->dtype : dtype;
        Require(held == dtype, "input ", argument.name, " must be ", dtype, ", but is ", held);
      }
      binding.inputs.push_back(dtype);
    }
  }
  Require(binding.inputs.size() == inputs.size(), "the op takes ", binding.inputs.size(), " inputs, but has ",
          inputs.size());
  binding.outputs = OutputDTypes(signature, binding.attrs);
  return binding;
}

Value Dereference(Value value, DType declared) {
  if (value.dtype() != DType::kResource || declared == DType::kResource || declared == DType::kInvalid)
    return value;
  if (declared == DType::kString && value.type().contents == nullptr) return value;
  return ReadVariable(value, declared);
}

}  // namespace runnel
