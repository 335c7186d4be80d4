#pragma once

#include <optional>

#include "devices/cpu/dense/activation.h"
#include "devices/cpu/dense/fusion.h"

namespace runnel::cpu::dense {

// Takes the longest run of elementwise nodes after `edge` that spells a known activation, and moves `edge` to
// its end. Any other arithmetic is left to the elementwise kernel, which keeps the graph's order.
std::optional<Curve> MatchCurve(Fusion& fusion, Edge& edge);

}  // namespace runnel::cpu::dense
