#pragma once

#include "frontends/tensorflow/source_node.h"
#include "ops/random/streams.h"

namespace runnel {

// A node's stream. One that has state moves on by `blocks()`, an int64 scalar.
Value StreamOf(const SourceNode& node, Source source, FunctionRef<Value()> blocks);

}  // namespace runnel
