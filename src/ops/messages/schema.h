// What DecodeProtoV2 and EncodeProto know of a Protobuf message: its type, and the fields that a node names.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor_database.h>
#include <google/protobuf/dynamic_message.h>

#include <memory>
#include <vector>

#include "graph/define.h"
#include "ops/messages/register.h"

namespace runnel {

using ProtoField = google::protobuf::FieldDescriptor;

class MessageSchema {
 public:
  // Reads message_type and field_names, and checks a dtype for each field. descriptor_source is "local://"
  // for tf.train.Example and Protobuf's own types, or else "bytes://" and a FileDescriptorSet. Throws.
  MessageSchema(const AttrReader& node, const std::vector<DType>& dtypes);

  const std::vector<const ProtoField*>& fields() const { return fields_; }
  std::unique_ptr<google::protobuf::Message> NewMessage() const {
    return std::unique_ptr<google::protobuf::Message>(prototype_->New());
  }

 private:
  google::protobuf::SimpleDescriptorDatabase files_;
  google::protobuf::DescriptorPool pool_{&files_};
  google::protobuf::DynamicMessageFactory factory_;
  const google::protobuf::Message* prototype_ = nullptr;
  std::vector<const ProtoField*> fields_;
};

}  // namespace runnel
