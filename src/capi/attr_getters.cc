// Reading a node's attributes.
#include <algorithm>

#include "capi/objects.h"

namespace runnel::capi {
namespace {

absl::StatusOr<Attr> AttrNamed(TF_Operation& oper, const char* name) {
  ASSIGN_OR_RETURN(const Attrs attrs, oper.graph->AttrsOf(oper));
  if (const Attr* attr = attrs.Find(name)) return *attr;
  return Invalid("node ", oper.name, " has no attribute ", name);
}

// Gives `use` the attribute, which must be a T.
template <class T, class Use>
void WithAttr(TF_Operation& oper, const char* name, TF_Status* status, const Use& use) {
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Attr attr, AttrNamed(oper, name));
    const T* value = attr.As<T>();
    return value != nullptr ? use(*value)
                            : Invalid("attribute ", name, " of node ", oper.name, " has another type: it is ",
                                      attr.ToString());
  });
}

template <class T, class C>
void GetOne(TF_Operation& oper, const char* name, C* out, TF_Status* status) {
  WithAttr<T>(oper, name, status, [&](T value) {
    *out = static_cast<C>(value);
    return absl::OkStatus();
  });
}

template <class T, class C>
void GetList(TF_Operation& oper, const char* name, C* out, int room, TF_Status* status) {
  WithAttr<std::vector<T>>(oper, name, status, [&](const std::vector<T>& values) {
    for (int i = 0; i < std::min<int64_t>(room, std::ssize(values)); ++i) out[i] = static_cast<C>(values[i]);
    return absl::OkStatus();
  });
}

template <class T>
bool DescribeAs(const Attr& attr, TF_AttrMetadata& facts) {
  const auto size_of = [](const auto& value) -> int64_t {
    if constexpr (std::is_same_v<T, std::string>) return std::ssize(value);
    if constexpr (std::is_same_v<T, Shape>) return value.rank();
    return -1;
  };
  if (const T* value = attr.As<T>()) facts = {0, -1, kAttrTypeOf<T>, size_of(*value)};
  const auto* list = attr.As<std::vector<T>>();
  if (list == nullptr) return attr.As<T>() != nullptr;
  const bool has_sizes = std::is_same_v<T, std::string> || std::is_same_v<T, Shape>;
  facts = {1, std::ssize(*list), kAttrTypeOf<T>, has_sizes ? 0 : -1};
  for (const auto& value : *list) facts.total_size += std::max<int64_t>(size_of(value), 0);
  return true;
}

template <class... Types>
TF_AttrMetadata Describe(const Attr& attr) {
  TF_AttrMetadata facts{};
  static_cast<void>((DescribeAs<Types>(attr, facts) || ...));
  return facts;
}

absl::Status GiveTensors(std::span<const Tensor> tensors, TF_Tensor** out) {
  std::vector<std::unique_ptr<TF_Tensor>> converted;
  for (const Tensor& tensor : tensors) {
    ASSIGN_OR_RETURN(converted.emplace_back(), ToC(tensor));
  }
  for (std::unique_ptr<TF_Tensor>& tensor : converted) *out++ = tensor.release();
  return absl::OkStatus();
}

}  // namespace
}  // namespace runnel::capi

using runnel::capi::GetList;
using runnel::capi::GetOne;
using runnel::capi::WithAttr;

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* name, TF_Status* status) {
  using namespace runnel;
  TF_AttrMetadata facts{};
  capi::Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Attr attr, capi::AttrNamed(*oper, name));
    facts = capi::Describe<int64_t, std::string, float, bool, DType, Shape, Tensor, SourceFunction>(attr);
    const auto type = oper->empty_lists.find(name);
    if (facts.list_size != 0 || type == oper->empty_lists.end()) return absl::OkStatus();
    facts.type = type->second;
    if (facts.type == capi::kAttrTypeOf<std::string> || facts.type == capi::kAttrTypeOf<Shape>)
      facts.total_size = 0;
    return absl::OkStatus();
  });
  return facts;
}

void TF_OperationGetAttrInt(TF_Operation* oper, const char* name, int64_t* value, TF_Status* status) {
  GetOne<int64_t>(*oper, name, value, status);
}
void TF_OperationGetAttrIntList(TF_Operation* oper, const char* name, int64_t* values, int room,
                                TF_Status* status) {
  GetList<int64_t>(*oper, name, values, room, status);
}
void TF_OperationGetAttrFloat(TF_Operation* oper, const char* name, float* value, TF_Status* status) {
  GetOne<float>(*oper, name, value, status);
}
void TF_OperationGetAttrFloatList(TF_Operation* oper, const char* name, float* values, int room,
                                  TF_Status* status) {
  GetList<float>(*oper, name, values, room, status);
}
void TF_OperationGetAttrBool(TF_Operation* oper, const char* name, unsigned char* value, TF_Status* status) {
  GetOne<bool>(*oper, name, value, status);
}
void TF_OperationGetAttrBoolList(TF_Operation* oper, const char* name, unsigned char* values, int room,
                                 TF_Status* status) {
  GetList<bool>(*oper, name, values, room, status);
}
void TF_OperationGetAttrType(TF_Operation* oper, const char* name, TF_DataType* value, TF_Status* status) {
  GetOne<runnel::DType>(*oper, name, value, status);
}
void TF_OperationGetAttrTypeList(TF_Operation* oper, const char* name, TF_DataType* values, int room,
                                 TF_Status* status) {
  GetList<runnel::DType>(*oper, name, values, room, status);
}

void TF_OperationGetAttrString(TF_Operation* oper, const char* name, void* value, size_t room,
                               TF_Status* status) {
  WithAttr<std::string>(*oper, name, status, [&](const std::string& text) {
    text.copy(static_cast<char*>(value), room);
    return absl::OkStatus();
  });
}

void TF_OperationGetAttrStringList(TF_Operation* oper, const char* name, void** values, size_t* sizes,
                                   int room, void* storage, size_t storage_size, TF_Status* status) {
  WithAttr<std::vector<std::string>>(*oper, name, status, [&](const std::vector<std::string>& texts) {
    size_t used = 0;
    for (int i = 0; i < std::min<int64_t>(room, std::ssize(texts)); used += sizes[i++]) {
      if (texts[i].size() > storage_size - used)
        return runnel::Invalid("the storage is too small for the strings");
      values[i] = static_cast<char*>(storage) + used;
      sizes[i] = texts[i].copy(static_cast<char*>(values[i]), texts[i].size());
    }
    return absl::OkStatus();
  });
}

void TF_OperationGetAttrShape(TF_Operation* oper, const char* name, int64_t* sizes, int rank,
                              TF_Status* status) {
  WithAttr<runnel::Shape>(*oper, name, status, [&](const runnel::Shape& shape) {
    std::copy_n(shape.begin(), std::max(std::min(rank, shape.rank()), 0), sizes);
    return absl::OkStatus();
  });
}

void TF_OperationGetAttrShapeList(TF_Operation* oper, const char* name, int64_t** sizes, int* ranks, int room,
                                  int64_t* storage, int storage_size, TF_Status* status) {
  WithAttr<std::vector<runnel::Shape>>(*oper, name, status, [&](const std::vector<runnel::Shape>& shapes) {
    int64_t* next = storage;
    for (int i = 0; i < std::min<int64_t>(room, std::ssize(shapes)); ++i) {
      ranks[i] = shapes[i].rank();
      if (ranks[i] > storage + storage_size - next)
        return runnel::Invalid("the storage is too small for the shapes");
      next = std::copy(shapes[i].begin(), shapes[i].end(), sizes[i] = next);
    }
    return absl::OkStatus();
  });
}

void TF_OperationGetAttrTensor(TF_Operation* oper, const char* name, TF_Tensor** value, TF_Status* status) {
  *value = nullptr;
  WithAttr<runnel::Tensor>(*oper, name, status, [&](const runnel::Tensor& tensor) {
    return runnel::capi::GiveTensors({&tensor, 1}, value);
  });
}

void TF_OperationGetAttrTensorList(TF_Operation* oper, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status) {
  WithAttr<std::vector<runnel::Tensor>>(*oper, name, status, [&](const std::vector<runnel::Tensor>& tensors) {
    return runnel::capi::GiveTensors(
        std::span(tensors).first(std::clamp<int64_t>(room, 0, std::ssize(tensors))), values);
  });
}
