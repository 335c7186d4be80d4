// What segments.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// Builds op::Segment. Inputs: data, ids, the number of segments, and optionally a vector of the rows of data
// that the ids stand for. Row i of the result reduces the rows whose id is i. With `sorted`, the ids are an
// ascending vector; without it they have any leading part of data's shape, and negative ones are left out.
Value Segment(ReduceKind kind, const Values& inputs, bool sorted);

// How many ids each segment has, at least 1, in a shape that broadcasts with `segments`.
Value SegmentSizes(Value segments, Value ids);

}  // namespace runnel
