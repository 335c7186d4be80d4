#pragma once

namespace runnel {

class OpRegistry;

// TensorFlow's collectives, and the two core ops with which a training step averages its gradients.
void RegisterCollectiveOps(OpRegistry& ops);

}  // namespace runnel
