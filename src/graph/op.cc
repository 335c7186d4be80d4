// Names, traits, equality and text of ops, all from ops.def and the structs' lists of fields.
#include <array>
#include <bit>

#include "absl/hash/hash.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "graph/constants.h"
#include "runnel/extend/graph.h"

namespace runnel {
namespace {

struct OpRow {
  std::string_view name;
  OpTraits traits;
};

constexpr auto MakeOpRows() {
  using namespace traits;  // NOLINT(google-build-using-namespace)
  using traits::kNumeric;
  return std::to_array<OpRow>({
#define RUNNEL_OP(name, traits) {#name, traits},
#include "runnel/extend/ops.def"
  });
}
constexpr auto kOpRows = MakeOpRows();

// Calls visit(const T*) with the op's struct, which may be null; or gives `otherwise` for an op that has
// none.
template <class Result, class Visit>
Result VisitParameters(const Op& op, Result otherwise, const Visit& visit) {
  switch (op.id()) {
#define RUNNEL_OP(name, traits)
#define RUNNEL_OP_WITH(name, traits) \
  case OpId::k##name:                \
    return visit(op.As<op::name>());
#include "runnel/extend/ops.def"
    default:
      return otherwise;
  }
}

template <class T>
concept HasFields = requires {
  T::kFieldNames;
};
template <class T>
concept IsVector = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
bool SameField(const T& a, const T& b) {
  if constexpr (HasFields<T>) {
    return std::apply(
        [&](const auto&... left) {
          return std::apply([&](const auto&... right) { return (SameField(left, right) && ...); },
                            b.fields());
        },
        a.fields());
  } else if constexpr (IsVector<T>) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), SameField<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return SameConstant(a, b);
  } else {
    return a == b;
  }
}

// Only what is cheap to hash counts.
template <class T>
size_t HashField(size_t hash, const T& value) {
  if constexpr (HasFields<T>) {
    std::apply([&](const auto&... field) { ((hash = HashField(hash, field)), ...); }, value.fields());
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    hash = absl::HashOf(hash, value);
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    hash = absl::HashOf(hash, ToAbsl(value));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    hash = absl::HashOf(hash, HashOfConstant(value));
  } else if constexpr (std::is_same_v<T, Attrs>) {
    for (const Attrs::Entry& entry : value.entries()) {
      if (const auto* number = entry.second.As<int64_t>()) hash = absl::HashOf(hash, *number);
    }
  }
  return hash;
}

// Each enum's words, in the order of its values.
template <class T>
constexpr const char* kWords = nullptr;
template <>
constexpr const char* kWords<ReduceKind> = "sum mean prod max min logsumexp";
template <>
constexpr const char* kWords<ScatterKind> = "set add mul div max min";
template <>
constexpr const char* kWords<PoolKind> = "max average";
template <>
constexpr const char* kWords<SolveKind> = "general lower upper tridiagonal";
template <>
constexpr const char* kWords<FourierKind> = "forward inverse real real_inverse";
template <>
constexpr const char* kWords<op::Activation::Kind> = "sigmoid tanh erf erfc leaky_relu swish hard_swish gelu";
template <>
constexpr const char* kWords<op::Activation::Function> = "clamp leak sigmoid tanh erf erfc";
template <>
constexpr const char* kWords<op::Attention::Step::Kind> =
    "add subtract multiply divide replace_if replace_unless";
template <>
constexpr const char* kWords<op::Recurrence::Argument::Kind> = "state item invariant";
template <>
constexpr const char* kWords<op::Recurrence::Output::Kind> = "counter state every_step last_step";

std::string NthWord(const char* words, const char* gap, size_t position) {
  return std::vector<std::string>(absl::StrSplit(words, gap)).at(position);
}

template <class T>
std::string FieldsText(const T& value);

template <class T>
std::string FieldText(const T& value) {
  if constexpr (HasFields<T>) {
    return Cat('{', FieldsText(value).substr(1), '}');
  } else if constexpr (IsVector<T>) {
    std::string text;
    for (const auto& item : value) text += (text.empty() ? "" : ",") + FieldText(item);
    return Cat('[', text, ']');
  } else if constexpr (kWords<T> != nullptr) {
    return NthWord(kWords<T>, " ", static_cast<size_t>(value));
  } else if constexpr (std::is_same_v<T, Op>) {
    const auto* activation = value.template As<op::Activation>();
    return Cat(value.name(), activation == nullptr ? "" : Cat(':', NameOf(activation->kind)));
  } else if constexpr (std::is_same_v<T, std::shared_ptr<const Graph>>) {
    return Cat('<', value->nodes.size(), " nodes>");
  } else if constexpr (std::is_same_v<T, absl::Status>) {
    return Attr(ToStd(value.message())).ToString();
  } else if constexpr (std::is_same_v<T, std::string>) {
    constexpr size_t kLongestShown = 200;
    return Attr(value.substr(0, kLongestShown)).ToString();
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, Tensor>) {
    return Attr(value).ToString();
  } else {
    return Cat(value);
  }
}

template <class T>
std::string FieldsText(const T& value) {
  std::string text;
  if constexpr (std::is_same_v<T, op::Host>) {
    for (const auto& [name, attr] : value.attrs.entries()) text += Cat(' ', name, '=', attr.ToString());
  } else {
    size_t position = 0;
    const auto add = [&](const std::string& field) {
      const std::string name = NthWord(T::kFieldNames, ", ", position++);
      if (field != "[]") text += Cat(' ', name, '=', field);
    };
    std::apply([&](const auto&... field) { (add(FieldText(field)), ...); }, value.fields());
  }
  return text;
}

}  // namespace

std::string_view NameOf(OpId id) { return kOpRows[static_cast<size_t>(id)].name; }
const OpTraits& TraitsOf(OpId id) { return kOpRows[static_cast<size_t>(id)].traits; }
std::string NameOf(op::Activation::Kind kind) { return FieldText(kind); }

std::string_view Op::name() const {
  const auto* host = As<op::Host>();
  return host != nullptr ? host->name : NameOf(id_);
}

const OpTraits& Op::traits() const {
  const auto* host = As<op::Host>();
  return host != nullptr ? host->traits : TraitsOf(id_);
}

bool Op::is_complete() const {
  return VisitParameters(*this, true, [](const auto* parameters) { return parameters != nullptr; });
}

bool Op::operator==(const Op& other) const {
  if (id_ != other.id_ || parameters_ == other.parameters_) return id_ == other.id_;
  return parameters_ != nullptr && other.parameters_ != nullptr &&
         VisitParameters(*this, true,
                         [&]<class T>(const T* ours) { return SameField(*ours, *other.As<T>()); });
}

size_t Op::Hash() const {
  const auto hash = static_cast<size_t>(id_);
  if (parameters_ == nullptr) return hash;
  return VisitParameters(*this, hash, [&](const auto* parameters) { return HashField(hash, *parameters); });
}

std::string Op::ParametersText() const {
  if (parameters_ == nullptr) return "";
  return VisitParameters(*this, std::string(),
                         [](const auto* parameters) { return FieldsText(*parameters); });
}

}  // namespace runnel
