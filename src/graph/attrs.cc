#include "runnel/extend/attrs.h"

#include <algorithm>
#include <bit>
#include <variant>

#include "absl/strings/escaping.h"
#include "core/elements.h"
#include "core/status.h"
#include "graph/attr_reader.h"
#include "graph/constants.h"

namespace runnel {
namespace {

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;

template <class T>
bool Same(const T& a, const T& b) {
  if constexpr (kIsList<T>) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), Same<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return SameConstant(a, b);
  } else if constexpr (std::is_same_v<T, SourceFunction>) {
    return a.name == b.name && a.library == b.library && a.attrs == b.attrs;
  } else {
    return a == b;
  }
}

template <class T>
std::string Text(const T& value) {
  if constexpr (kIsList<T>) {
    std::string text;
    for (const typename T::value_type& item : value) text += (text.empty() ? "" : ",") + Text(item);
    return Cat('[', text, ']');
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Cat('"', absl::Utf8SafeCEscape(value), '"');
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return Summarize(value, 6);
  } else if constexpr (std::is_same_v<T, SourceFunction>) {
    return value.name;
  } else {
    return Cat(value);
  }
}

template <class... Ts>
using ItemOrList = std::variant<Ts..., std::vector<Ts>...>;

}  // namespace

struct Attr::Storage {
  ItemOrList<bool, int64_t, float, std::string, DType, Shape, Tensor, SourceFunction> value;
  bool is_empty_list = false;
};

template <class T>
const T* Attr::As() const {
  if constexpr (kIsList<T>) {
    static const T kEmpty;
    if (storage_->is_empty_list) return &kEmpty;
  }
  return std::get_if<T>(&storage_->value);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define RUNNEL_ATTR_TYPE(T)                                        \
  Attr::Attr(T value) : storage_(new Storage{std::move(value)}) {} \
  Attr::Attr(std::vector<T> values) {                              \
    const bool empty = values.empty();                             \
    storage_.reset(new Storage{std::move(values), empty});         \
  }                                                                \
  template RUNNEL_API const T* Attr::As<T>() const;                \
  template RUNNEL_API const std::vector<T>* Attr::As<std::vector<T>>() const
// NOLINTEND(bugprone-macro-parentheses)
RUNNEL_ATTR_TYPE(bool);
RUNNEL_ATTR_TYPE(int64_t);
RUNNEL_ATTR_TYPE(float);
RUNNEL_ATTR_TYPE(std::string);
RUNNEL_ATTR_TYPE(DType);
RUNNEL_ATTR_TYPE(Shape);
RUNNEL_ATTR_TYPE(Tensor);
RUNNEL_ATTR_TYPE(SourceFunction);
#undef RUNNEL_ATTR_TYPE

Attr::Attr(const Attr& other) = default;
Attr& Attr::operator=(const Attr& other) = default;
Attr::~Attr() = default;

bool Attr::operator==(const Attr& other) const {
  return std::visit(
      [&]<class T>(const T& value) {
        const T* theirs = other.As<T>();
        return theirs != nullptr && Same(value, *theirs);
      },
      storage_->value);
}

std::string Attr::ToString() const {
  return std::visit([](const auto& value) { return Text(value); }, storage_->value);
}

Attrs::Attrs(std::initializer_list<Entry> entries) : Attrs(std::vector<Entry>(entries)) {}

Attrs::Attrs(std::vector<Entry> entries) {
  if (entries.empty()) return;
  std::vector<Entry*> order;
  order.reserve(entries.size());
  for (Entry& entry : entries) order.push_back(&entry);
  std::sort(order.begin(), order.end(), [](const Entry* a, const Entry* b) {
    const int comparison = a->first.compare(b->first);
    return comparison != 0 ? comparison < 0 : a > b;
  });
  auto sorted = std::make_shared<std::vector<Entry>>();
  sorted->reserve(order.size());
  for (Entry* entry : order) {
    if (sorted->empty() || sorted->back().first != entry->first) sorted->push_back(std::move(*entry));
  }
  entries_ = std::move(sorted);
}

Attrs::Attrs(const Attrs& other) = default;
Attrs& Attrs::operator=(const Attrs& other) = default;
Attrs::~Attrs() = default;

const std::vector<Attrs::Entry>& Attrs::entries() const {
  static const std::vector<Entry> kNone;
  return entries_ ? *entries_ : kNone;
}

const Attr* Attrs::Find(std::string_view name) const {
  for (const Entry& entry : entries()) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

Attrs Attrs::With(std::string name, Attr value) const {
  std::vector<Entry> all = entries();
  all.emplace_back(std::move(name), std::move(value));
  return Attrs(std::move(all));
}

bool Attrs::operator==(const Attrs& other) const {
  return entries_ == other.entries_ || entries() == other.entries();
}

int AttrReader::Choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string& value = String(name);
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  Throw(Invalid("attribute ", name, " is ", Text(value), ", and must be one of ",
                Text(std::vector<std::string>(choices.begin(), choices.end()))));
}

void AttrReader::ThrowBadAttr(std::string_view name) const {
  const Attr* attr = attrs_.Find(name);
  if (attr == nullptr) Throw(Invalid("attribute ", name, " is missing"));
  Throw(Invalid("attribute ", name, " has the wrong type; its value is ", attr->ToString()));
}

}  // namespace runnel
