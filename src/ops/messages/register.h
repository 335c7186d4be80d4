// The ops on Protobuf messages of any type.
#pragma once

#include <string_view>

namespace runnel {

class OpRegistry;

// What the attribute descriptor_source starts with.
inline constexpr std::string_view kInlineDescriptors = "bytes://", kOwnDescriptors = "local://";

void RegisterMessageDecodingOps(OpRegistry& ops);
void RegisterMessageEncodingOps(OpRegistry& ops);

}  // namespace runnel
