// The generator of philox.h as core ops, for modules from JAX and for accelerators.
#pragma once

#include "graph/core_ops.h"

namespace runnel {

// Between uint64 and its uint32 halves.
Value LowWord(Value x);
Value HighWord(Value x);
Value JoinWords(Value low, Value high);

// The four words of the block for each counter, whose halves are `low` and `high`.
Values PhiloxBlocks(Value key, Value low, Value high);
// The first `count` words of a stream (see streams.h), and then the rest of their last block.
Value StreamWords(Value stream, int64_t count);

}  // namespace runnel
