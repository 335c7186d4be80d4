// To serialized Protobuf messages, from a tensor for each field or from JSON.
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver.h>
#include <google/protobuf/util/type_resolver_util.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <numeric>

#include "ops/messages/schema.h"
#include "ops/text/text.h"
#include "runnel/proto/example.pb.h"

namespace runnel {
namespace {

using WireFormat = google::protobuf::internal::WireFormatLite;
using WireOutput = google::protobuf::io::CodedOutputStream;

WireFormat::WireType WireTypeOf(const ProtoField& field) {
  return WireFormat::WireTypeForFieldType(static_cast<WireFormat::FieldType>(field.type()));
}

void WriteUntagged(const ProtoField& field, const Tensor& values, int64_t index, WireOutput& out) {
  if (values.dtype() == DType::kString) {
    const std::string& bytes = values.data<std::string>()[index];
    if (field.type() != ProtoField::TYPE_GROUP) out.WriteVarint64(bytes.size());
    out.WriteString(bytes);
    if (field.type() == ProtoField::TYPE_GROUP)
      WireFormat::WriteTag(field.number(), WireFormat::WIRETYPE_END_GROUP, &out);
    return;
  }
  if (field.type() == ProtoField::TYPE_FLOAT)
    return WireFormat::WriteFloatNoTag(static_cast<float>(RealAt(values, index)), &out);
  if (field.type() == ProtoField::TYPE_DOUBLE)
    return WireFormat::WriteDoubleNoTag(RealAt(values, index), &out);
  int64_t number = IntAt(values, index);
  if (field.cpp_type() == ProtoField::CPPTYPE_INT32) number = static_cast<int32_t>(number);
  if (field.cpp_type() == ProtoField::CPPTYPE_UINT32) number = static_cast<uint32_t>(number);
  if (WireTypeOf(field) == WireFormat::WIRETYPE_FIXED32)
    return out.WriteLittleEndian32(static_cast<uint32_t>(number));
  if (WireTypeOf(field) == WireFormat::WIRETYPE_FIXED64) return out.WriteLittleEndian64(number);
  const bool is_zigzag = field.type() == ProtoField::TYPE_SINT32 || field.type() == ProtoField::TYPE_SINT64;
  out.WriteVarint64(is_zigzag ? WireFormat::ZigZagEncode64(number) : number);
}

void Append(std::string& bytes, FunctionRef<void(WireOutput&)> write) {
  google::protobuf::io::StringOutputStream stream(&bytes);
  WireOutput out(&stream);
  write(out);
}

void WriteField(const ProtoField& field, const Tensor& values, int64_t first, int64_t count,
                WireOutput& out) {
  const auto write_each = [&](WireOutput& to) {
    for (int64_t i = first; i < first + count; ++i) {
      if (!field.is_packed()) WireFormat::WriteTag(field.number(), WireTypeOf(field), &to);
      WriteUntagged(field, values, i, to);
    }
  };
  if (!field.is_packed() || count == 0) return write_each(out);
  std::string packed;
  Append(packed, write_each);
  WireFormat::WriteBytes(field.number(), packed, &out);
}

// The inverse of DecodeProtoV2. Fields are written in the order of their numbers.
struct EncodeProto {
  std::shared_ptr<const MessageSchema> schema;
  std::vector<size_t> order;

  static EncodeProto Parse(NodeSpec& node) {
    const auto& dtypes = node.Get<std::vector<DType>>("Tinput_types");
    Require(node.input_count() == 1 + std::ssize(dtypes), "it needs the sizes, and a tensor for each field");
    node.Output(DType::kString);
    EncodeProto op{std::make_shared<MessageSchema>(node, dtypes), std::vector<size_t>(dtypes.size())};
    std::iota(op.order.begin(), op.order.end(), 0);
    std::stable_sort(op.order.begin(), op.order.end(), [&](size_t a, size_t b) {
      return op.schema->fields()[a]->number() < op.schema->fields()[b]->number();
    });
    return op;
  }
  static absl::StatusOr<Shape> Infer(const Shape& sizes, Operands values) {
    if (!sizes.has_rank()) return sizes;
    if (sizes.rank() == 0 || !Compatible(DimOrUnknown(sizes, -1), std::ssize(values)))
      return Invalid("sizes of shape ", sizes, " do not suit ", values.size(), " fields");
    const Shape messages = SubShape(sizes, 0, sizes.rank() - 1);
    for (const Operand& field : values) {
      if (!Compatible(field.shape, Concatenate(messages, {Shape::kUnknown})))
        return Invalid("values of shape ", field.shape, " do not suit messages of shape ", messages);
    }
    return messages;
  }
  absl::Status Run(Context& context, const Tensor& sizes, Inputs values, Tensor& out) const {
    for (int64_t i = 0; i < out.size(); ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      for (const size_t k : order) {
        const int64_t count = IntAt(sizes, static_cast<int64_t>(i * order.size() + k)),
                      width = values[k].dim(out.rank());
        if (count < 0 || count > width)
          return Invalid("message ", i, " cannot take ", count, " of ", width, " values for the field ",
                         schema->fields()[k]->name());
        Append(out.mutable_data<std::string>()[i], [&](WireOutput& wire) {
          WriteField(*schema->fields()[k], values[k], i * width, count, wire);
        });
      }
    }
    return absl::OkStatus();
  }
};

struct DecodeJsonExample : KeepsShape {
  static absl::Status Run(Context& context, const Tensor& texts, Tensor& out) {
    namespace util = google::protobuf::util;
    const std::string host = "type.googleapis.com",
                      type = Cat(host, "/", proto::Example::descriptor()->full_name());
    const std::unique_ptr<util::TypeResolver> resolver(
        util::NewTypeResolverForDescriptorPool(host, proto::Example::descriptor()->file()->pool()));
    for (int64_t i = 0; i < texts.size(); ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const auto status = util::JsonToBinaryString(resolver.get(), type, texts.data<std::string>()[i],
                                                   out.mutable_data<std::string>() + i);
      if (!status.ok())
        return Invalid("text ", i, " is no Example in JSON: ", Quoted(std::string(status.message())));
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterMessageEncodingOps(OpRegistry& ops) {
  ops.Private<EncodeProto>("EncodeMessages");
  ops.Host<DecodeJsonExample>("DecodeJSONExample");
}

}  // namespace runnel
