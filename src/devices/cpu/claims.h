// The record that the CPU device's matchers share.
#pragma once

#include <vector>

#include "runnel/extend/device.h"
#include "runnel/extend/matching.h"

namespace runnel::cpu {

class Claims : public UseIndex {
 public:
  using UseIndex::UseIndex;

  // Marks the cluster's nodes as taken.
  void Add(Cluster cluster) {
    MarkTaken(cluster.nodes);
    clusters_.push_back(std::move(cluster));
  }
  std::vector<Cluster> Release() { return std::move(clusters_); }

 private:
  std::vector<Cluster> clusters_;
};

}  // namespace runnel::cpu
