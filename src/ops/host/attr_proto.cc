#include "ops/host/attr_proto.h"

#include <re2/re2.h>

#include "core/environment.h"
#include "core/status.h"
#include "formats/float8.h"
#include "formats/tensor_proto.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

using AttrEntries = google::protobuf::RepeatedPtrField<proto::AttrEntry>;

bool IsHint(std::string_view name) {
  return name == "_output_shapes" || name == "_class" || name == "_input_shapes" ||
         name == "_handle_shapes" || name == "_user_specified_name" || name == "config_proto";
}

class AttrConverter {
 public:
  AttrConverter(std::string_view op, const std::shared_ptr<const FunctionLibrary>& source, const Attrs& bound,
                Context& context)
      : op_(op), source_(source), bound_(bound), context_(context) {}

  Attrs Convert(const AttrEntries& entries) const {
    std::vector<Attrs::Entry> attrs;
    attrs.reserve(entries.size());
    for (const proto::AttrEntry& entry : entries) {
      if (IsHint(entry.key()) || entry.value().value_case() == proto::AttrValue::VALUE_NOT_SET) continue;
      try {
        attrs.emplace_back(entry.key(), Convert(entry.value()));
        if (entry.key() == "T" || entry.key() == "dtypes") NoteQuantized(entry.value(), attrs);
        if (entry.key() == "DstT" && FindFloat8(entry.value().type()) != nullptr)
          attrs.emplace_back(kFloat8Result, int64_t{entry.value().type()});
      } catch (const StatusError& error) {
        Throw(Within(Cat("attribute ", entry.key()), error.status()));
      }
    }
    if (bound_.Find(kCompiledByXla) != nullptr) attrs.emplace_back(kCompiledByXla, true);
    if (const Attr* replicas = bound_.Find(kReplicas)) attrs.emplace_back(kReplicas, *replicas);
    return Attrs(std::move(attrs));
  }

 private:
  DType Type(int number) const { return OrThrow(DTypeWithin(op_, number)); }
  static void NoteQuantized(const proto::AttrValue& value, std::vector<Attrs::Entry>& attrs) {
    const auto is_quantized = [](int number) { return proto::DataType_Name(number).starts_with("DT_Q"); };
    const auto& listed = value.list().type();
    if (value.has_type() && is_quantized(value.type())) {
      attrs.emplace_back(kStoredDTypes, std::vector<int64_t>{value.type()});
    } else if (std::any_of(listed.begin(), listed.end(), is_quantized)) {
      attrs.emplace_back(kStoredDTypes, std::vector<int64_t>(listed.begin(), listed.end()));
    }
  }
  static Shape Item(const proto::TensorShapeProto& shape) { return OrThrow(ShapeFromProto(shape)); }
  Tensor Item(const proto::TensorProto& tensor) const {
    if (const Float8* format = FindFloat8(tensor.dtype())) {
      const std::string& bytes =
          tensor.tensor_content().empty() ? tensor.float8_val() : tensor.tensor_content();
      return OrThrow(
          format->Widen(bytes, OrThrow(context_.Zeros(DType::kFloat16, Item(tensor.tensor_shape())))));
    }
    return OrThrow(TensorFromProto(tensor, &context_.environment().allocator(),
                                   source_ ? source_->shared_proto() : nullptr));
  }
  SourceFunction Item(const proto::NameAttrList& function) const {
    Require(source_ != nullptr, "there is no function ", function.name());
    return {function.name(), Convert(function.attr()), source_};
  }

  template <class Messages>
  Attr Items(const Messages& messages) const {
    std::vector<decltype(Item(messages[0]))> items;
    for (const auto& message : messages) items.push_back(Item(message));
    return items;
  }

  Attr Convert(const proto::AttrValue::ListValue& list) const {
    if (!list.s().empty()) return std::vector<std::string>(list.s().begin(), list.s().end());
    if (!list.f().empty()) return std::vector<float>(list.f().begin(), list.f().end());
    if (!list.b().empty()) return std::vector<bool>(list.b().begin(), list.b().end());
    if (!list.shape().empty()) return Items(list.shape());
    if (!list.tensor().empty()) return Items(list.tensor());
    if (!list.func().empty()) return Items(list.func());
    if (list.type().empty()) return std::vector<int64_t>(list.i().begin(), list.i().end());
    std::vector<DType> dtypes;
    for (int number : list.type()) dtypes.push_back(Type(number));
    return dtypes;
  }

  Attr Convert(const proto::AttrValue& value) const {
    switch (value.value_case()) {
      case proto::AttrValue::kS:
        return value.s();
      case proto::AttrValue::kI:
        return int64_t{value.i()};
      case proto::AttrValue::kF:
        return value.f();
      case proto::AttrValue::kB:
        return value.b();
      case proto::AttrValue::kType:
        return Type(value.type());
      case proto::AttrValue::kShape:
        return Item(value.shape());
      case proto::AttrValue::kTensor:
        return Item(value.tensor());
      case proto::AttrValue::kFunc:
        return Item(value.func());
      case proto::AttrValue::kPlaceholder: {
        const Attr* given = bound_.Find(value.placeholder());
        Require(given != nullptr, "the call gives no value for $", value.placeholder());
        return *given;
      }
      default:
        return Convert(value.list());
    }
  }

  const std::string_view op_;
  const std::shared_ptr<const FunctionLibrary>& source_;
  const Attrs& bound_;
  Context& context_;
};

absl::Status FunctionToProto(const SourceFunction& function, proto::NameAttrList& out) {
  out.set_name(function.name);
  for (const auto& [name, value] : function.attrs.entries()) {
    proto::AttrEntry& entry = *out.add_attr();
    entry.set_key(name);
    RETURN_IF_ERROR(AttrToProto(value, *entry.mutable_value()));
  }
  return absl::OkStatus();
}

template <class T>
const std::vector<T>& ListOrNone(const Attr& attr) {
  static const std::vector<T> kNone;
  const auto* list = attr.As<std::vector<T>>();
  return list != nullptr ? *list : kNone;
}

absl::Status ListToProto(const Attr& attr, proto::AttrValue::ListValue& out) {
  for (const std::string& item : ListOrNone<std::string>(attr)) out.add_s(item);
  for (int64_t item : ListOrNone<int64_t>(attr)) out.add_i(item);
  for (float item : ListOrNone<float>(attr)) out.add_f(item);
  for (bool item : ListOrNone<bool>(attr)) out.add_b(item);
  for (DType item : ListOrNone<DType>(attr)) out.add_type(static_cast<proto::DataType>(item));
  for (const Shape& item : ListOrNone<Shape>(attr)) ShapeToProto(item, *out.add_shape());
  for (const Tensor& item : ListOrNone<Tensor>(attr)) RETURN_IF_ERROR(TensorToProto(item, *out.add_tensor()));
  for (const SourceFunction& item : ListOrNone<SourceFunction>(attr)) {
    RETURN_IF_ERROR(FunctionToProto(item, *out.add_func()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DType> DTypeWithin(std::string_view op, int number) {
  static const RE2 kPassesOn(
      "Cast|Const|Identity|IdentityN|StopGradient|Reshape|ExpandDims|Squeeze|Shape|(Stateful)?"
      "PartitionedCall|(Stateless)?(If|Case|While)");
  if (number == proto::DT_INVALID) return DType::kInvalid;
  if (FindFloat8(number) != nullptr && RE2::FullMatch(std::string(op), kPassesOn)) return DType::kFloat16;
  absl::StatusOr<DType> dtype = DTypeFromProto(number);
  return op == "VarHandleOp" && absl::IsUnimplemented(dtype.status()) ? DType::kInvalid : dtype;
}

absl::StatusOr<Attrs> AttrsFromProto(const proto::NodeDef& node,
                                     const std::shared_ptr<const FunctionLibrary>& source, const Attrs& bound,
                                     Context& context) {
  return Catching([&]() -> absl::StatusOr<Attrs> {
    return AttrConverter(node.op(), source, bound, context).Convert(node.attr());
  });
}

absl::Status AttrToProto(const Attr& attr, proto::AttrValue& out) {
  if (const auto* text = attr.As<std::string>()) {
    out.set_s(*text);
  } else if (const auto* integer = attr.As<int64_t>()) {
    out.set_i(*integer);
  } else if (const auto* real = attr.As<float>()) {
    out.set_f(*real);
  } else if (const auto* flag = attr.As<bool>()) {
    out.set_b(*flag);
  } else if (const auto* dtype = attr.As<DType>()) {
    out.set_type(static_cast<proto::DataType>(*dtype));
  } else if (const auto* shape = attr.As<Shape>()) {
    ShapeToProto(*shape, *out.mutable_shape());
  } else if (const auto* tensor = attr.As<Tensor>()) {
    return TensorToProto(*tensor, *out.mutable_tensor());
  } else if (const auto* function = attr.As<SourceFunction>()) {
    return FunctionToProto(*function, *out.mutable_func());
  } else {
    return ListToProto(attr, *out.mutable_list());
  }
  return absl::OkStatus();
}

}  // namespace runnel
