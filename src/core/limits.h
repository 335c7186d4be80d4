// Bounds on what a model may ask for. Each is far above what real models bring.
#pragma once

namespace runnel {

inline constexpr int kMaxRank = 254;         // TensorFlow's own.
inline constexpr int kMaxNesting = 100;      // Of calls, branches and loops within each other.
inline constexpr int kMaxOutputs = 1 << 20;  // Of one node.

}  // namespace runnel
