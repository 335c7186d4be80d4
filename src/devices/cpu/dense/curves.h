#pragma once

#include <optional>

#include "devices/cpu/dense/activation.h"
#include "devices/cpu/dense/fusion.h"

namespace runnel::cpu::dense {

// Takes the longest run of elementwise nodes after `edge` that amounts to a Curve, however its arithmetic is
// arranged, and moves `edge` to its end.
std::optional<Curve> MatchCurve(Fusion& fusion, Edge& edge);

}  // namespace runnel::cpu::dense
