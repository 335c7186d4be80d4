#include "ops/messages/schema.h"

#include <google/protobuf/descriptor.pb.h>

#include "ops/families.h"
#include "ops/text/text.h"
#include "runnel/proto/example.pb.h"

namespace runnel {
namespace {

DTypeSet DTypesFor(const ProtoField& field) {
  switch (field.cpp_type()) {
    case ProtoField::CPPTYPE_INT32:
      return kIndices;
    case ProtoField::CPPTYPE_ENUM:
      return DType::kInt32;
    case ProtoField::CPPTYPE_INT64:
      return DType::kInt64;
    case ProtoField::CPPTYPE_UINT32:
      return DType::kUInt32 | DType::kUInt64;
    case ProtoField::CPPTYPE_UINT64:
      return DType::kUInt64;
    case ProtoField::CPPTYPE_FLOAT:
      return kFloating;
    case ProtoField::CPPTYPE_DOUBLE:
      return DType::kFloat64;
    case ProtoField::CPPTYPE_BOOL:
      return DType::kBool;
    default:
      return DType::kString;
  }
}

const google::protobuf::Descriptor* OwnMessageType(const std::string& name) {
  constexpr std::string_view kTensorFlow = "tensorflow.";
  if (name.starts_with(kTensorFlow))
    return proto::Example::descriptor()->file()->FindMessageTypeByName(name.substr(kTensorFlow.size()));
  return google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(name);
}

}  // namespace

MessageSchema::MessageSchema(const AttrReader& node, const std::vector<DType>& dtypes) {
  const std::string &source = node.String("descriptor_source"), &name = node.String("message_type");
  const bool is_inline = source.starts_with(kInlineDescriptors);
  google::protobuf::FileDescriptorSet set;
  Require(!is_inline || set.ParseFromString(source.substr(kInlineDescriptors.size())),
          "descriptor_source is no FileDescriptorSet");
  for (const auto& file : set.file()) files_.Add(file);
  const google::protobuf::Descriptor* type =
      is_inline ? pool_.FindMessageTypeByName(name) : OwnMessageType(name);
  Require(type != nullptr, "descriptor_source has no valid message type ", Quoted(name));
  prototype_ = factory_.GetPrototype(type);
  const auto& names = node.Get<std::vector<std::string>>("field_names");
  Require(names.size() == dtypes.size(), "there are ", names.size(), " fields, and ", dtypes.size(),
          " dtypes");
  for (size_t i = 0; i < names.size(); ++i) {
    const ProtoField* field = type->FindFieldByName(names[i]);
    if (field == nullptr) field = type->file()->pool()->FindExtensionByName(names[i]);
    Require(field != nullptr && field->containing_type() == type, name, " has no field ", Quoted(names[i]));
    Require(DTypesFor(*field).contains(dtypes[i]), "the field ", names[i], " must be ",
            DTypesFor(*field).ToString(), ", not ", dtypes[i]);
    fields_.push_back(field);
  }
}

void RegisterMessageOps(OpRegistry& ops) {
  RegisterMessageDecodingOps(ops);
  RegisterMessageEncodingOps(ops);
}

}  // namespace runnel
