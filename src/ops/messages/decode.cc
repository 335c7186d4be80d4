// From serialized Protobuf messages to a tensor for each field.
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/wire_format_lite.h>

#include <bit>

#include "core/hash_map.h"
#include "core/limits.h"
#include "ops/messages/schema.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;
using WireInput = google::protobuf::io::CodedInputStream;

// One value as the wire has it.
struct WireValue {
  uint64_t bits = 0;
  std::string_view bytes;
};

// `message` is all that `input` reads.
bool ReadWireValue(WireInput& input, std::string_view message, uint32_t tag, WireValue& value) {
  uint32_t word = 0;
  switch (Wire::GetTagWireType(tag)) {
    case Wire::WIRETYPE_VARINT:
      return input.ReadVarint64(&value.bits);
    case Wire::WIRETYPE_FIXED64:
      return input.ReadLittleEndian64(&value.bits);
    case Wire::WIRETYPE_FIXED32:
      return input.ReadLittleEndian32(&word) && (value.bits = word, true);
    case Wire::WIRETYPE_LENGTH_DELIMITED:
      if (!input.ReadVarint32(&word) || word > message.size()) return false;
      value.bytes = message.substr(input.CurrentPosition(), word);
      return input.Skip(static_cast<int>(word));
    default:  // A group, which ends with a tag as long as its first.
      const int begin = input.CurrentPosition();
      if (!Wire::SkipField(&input, tag)) return false;
      value.bytes = message.substr(begin, input.CurrentPosition() - begin -
                                              google::protobuf::io::CodedOutputStream::VarintSize32(tag));
      return true;
  }
}

WireInput InputOver(std::string_view bytes) {
  return WireInput(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
}

void StoreWireValue(const ProtoField& field, const WireValue& value, Tensor& out, int64_t index) {
  const auto word = static_cast<uint32_t>(value.bits);
  const auto store = [&](auto number) {
    Dispatch<kReal | DType::kBool>(out.dtype(), [&]<class T>() {
      out.mutable_data<T>()[index] = static_cast<T>(number);
    }).IgnoreError();
  };
  if (field.type() == ProtoField::TYPE_SINT32) return store(Wire::ZigZagDecode32(word));
  if (field.type() == ProtoField::TYPE_SINT64) return store(Wire::ZigZagDecode64(value.bits));
  if (field.type() == ProtoField::TYPE_FLOAT) return store(std::bit_cast<float>(word));
  if (field.type() == ProtoField::TYPE_DOUBLE) return store(std::bit_cast<double>(value.bits));
  if (field.cpp_type() == ProtoField::CPPTYPE_INT32) return store(static_cast<int32_t>(word));
  if (field.cpp_type() == ProtoField::CPPTYPE_UINT32) return store(word);
  out.dtype() == DType::kString ? void(out.mutable_data<std::string>()[index] = value.bytes)
                                : store(value.bits);
}

// The default, as the wire would have it.
WireValue DefaultOf(const ProtoField& field) {
  const bool is_zigzag = field.type() == ProtoField::TYPE_SINT32 || field.type() == ProtoField::TYPE_SINT64;
  const auto from_signed = [&](int64_t number) {
    return WireValue{is_zigzag ? Wire::ZigZagEncode64(number) : static_cast<uint64_t>(number)};
  };
  switch (field.cpp_type()) {
    case ProtoField::CPPTYPE_INT32:
      return from_signed(field.default_value_int32());
    case ProtoField::CPPTYPE_INT64:
      return from_signed(field.default_value_int64());
    case ProtoField::CPPTYPE_ENUM:
      return from_signed(field.default_value_enum()->number());
    case ProtoField::CPPTYPE_UINT32:
      return {field.default_value_uint32()};
    case ProtoField::CPPTYPE_UINT64:
      return {field.default_value_uint64()};
    case ProtoField::CPPTYPE_FLOAT:
      return {std::bit_cast<uint32_t>(field.default_value_float())};
    case ProtoField::CPPTYPE_DOUBLE:
      return {std::bit_cast<uint64_t>(field.default_value_double())};
    case ProtoField::CPPTYPE_BOOL:
      return {field.default_value_bool() ? 1U : 0U};
    case ProtoField::CPPTYPE_STRING:
      return {0, field.default_value_string()};
    default:
      return {};
  }
}

struct NoTextErrors final : google::protobuf::io::ErrorCollector {
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

// Each field gets an axis for its values, as long as the most that a message has, and padded with its
// default.
struct DecodeProto {
  static constexpr bool kMakesOwnOutputs = true;
  std::shared_ptr<const MessageSchema> schema;
  std::vector<DType> dtypes;
  bool is_text;
  bool sanitizes;
  HashMap<int, size_t> positions = {};  // By the fields' numbers.

  static DecodeProto Parse(NodeSpec& node) {
    const auto& dtypes = node.Get<std::vector<DType>>("output_types");
    node.Output(DType::kInt32);
    for (const DType dtype : dtypes) node.Output(dtype);
    DecodeProto op{std::make_shared<MessageSchema>(node, dtypes), dtypes,
                   node.Choice("message_format", {"binary", "text"}) == 1, node.Bool("sanitize")};
    for (const ProtoField* field : op.schema->fields())
      Require(op.positions.emplace(field->number(), op.positions.size()).second, "the field ", field->name(),
              " is named twice");
    return op;
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& messages) const {
    std::vector<Shape> shapes(1 + dtypes.size(), Concatenate(messages, {Shape::kUnknown}));
    shapes[0] = Concatenate(messages, {std::ssize(dtypes)});
    return shapes;
  }

  absl::StatusOr<Tensor> Rewritten(Context& context, const Tensor& messages) const {
    ASSIGN_OR_RETURN(Tensor binary, context.Allocate(DType::kString, messages.shape()));
    const auto message = schema->NewMessage();
    NoTextErrors quiet;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&quiet);
    parser.SetRecursionLimit(kMaxNesting);
    for (int64_t i = 0; i < messages.size(); ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const std::string& given = messages.data<std::string>()[i];
      if (!(is_text ? parser.ParseFromString(given, message.get()) : message->ParsePartialFromString(given)))
        return Invalid("message ", i, " does not parse: ", Quoted(given));
      binary.mutable_data<std::string>()[i] = message->SerializePartialAsString();
    }
    return binary;
  }

  // Calls visit(position, value) for each value of the named fields. False if the message is malformed.
  bool ForEachValue(std::string_view message, FunctionRef<void(size_t, const WireValue&)> visit) const {
    if (message.size() > INT32_MAX) return false;
    for (WireInput input = InputOver(message); input.CurrentPosition() < std::ssize(message);) {
      const uint32_t tag = input.ReadTag();
      WireValue value;
      if (tag == 0 || !ReadWireValue(input, message, tag, value)) return false;
      const auto found = positions.find(Wire::GetTagFieldNumber(tag));
      if (found == positions.end()) continue;
      const ProtoField& field = *schema->fields()[found->second];
      const Wire::WireType own = Wire::WireTypeForFieldType(static_cast<Wire::FieldType>(field.type()));
      if (Wire::GetTagWireType(tag) == own) {
        visit(found->second, value);
      } else if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED && field.is_packable()) {
        for (WireInput packed = InputOver(value.bytes); packed.CurrentPosition() < std::ssize(value.bytes);) {
          if (!ReadWireValue(packed, {}, own, value)) return false;
          visit(found->second, value);
        }
      }
    }
    return true;
  }

  absl::Status Run(Context& context, Tensor messages, Tensor& sizes, Outputs values) const {
    if (is_text || sanitizes) {
      ASSIGN_OR_RETURN(messages, Rewritten(context, messages));
    }
    const std::vector<const ProtoField*>& fields = schema->fields();
    ASSIGN_OR_RETURN(sizes,
                     context.Allocate(DType::kInt32, Concatenate(messages.shape(), {std::ssize(fields)})));
    // Calls `use` with each value's place in its field's row. Of a field that does not repeat, the last
    // counts.
    const auto scan =
        [&](FunctionRef<void(size_t field, int64_t message, int32_t place, const WireValue&)> use) {
          std::fill_n(sizes.mutable_data<int32_t>(), sizes.size(), 0);
          for (int64_t i = 0; i < messages.size(); ++i) {
            RETURN_IF_ERROR(context.CheckInterrupt());
            int32_t* counts = sizes.mutable_data<int32_t>() + i * std::ssize(fields);
            const auto visit = [&](size_t k, const WireValue& value) {
              counts[k] = fields[k]->is_repeated() ? counts[k] + 1 : 1;
              use(k, i, counts[k] - 1, value);
            };
            if (!ForEachValue(messages.data<std::string>()[i], visit))
              return DataLoss("message ", i, " is malformed");
          }
          return absl::OkStatus();
        };
    std::vector<int64_t> widths(fields.size(), 1);
    RETURN_IF_ERROR(scan([&](size_t k, int64_t /*message*/, int32_t place, const WireValue& /*value*/) {
      widths[k] = std::max<int64_t>(widths[k], place + 1);
    }));
    for (size_t k = 0; k < fields.size(); ++k) {
      ASSIGN_OR_RETURN(values[k], context.Allocate(dtypes[k], Concatenate(messages.shape(), {widths[k]})));
      const WireValue padding = DefaultOf(*fields[k]);
      RETURN_IF_ERROR(TextBudget(context).Take(MultiplyDims(values[k].size(), std::ssize(padding.bytes))));
      for (int64_t i = 0; i < values[k].size(); ++i) StoreWireValue(*fields[k], padding, values[k], i);
    }
    return scan([&](size_t k, int64_t message, int32_t place, const WireValue& value) {
      StoreWireValue(*fields[k], value, values[k], message * widths[k] + place);
    });
  }
};

}  // namespace

void RegisterMessageDecodingOps(OpRegistry& ops) { ops.Private<DecodeProto>("DecodeMessages"); }

}  // namespace runnel
