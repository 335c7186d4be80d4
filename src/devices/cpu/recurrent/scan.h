// A loop over a sequence of [batch, width] matrices, in which the rows of the batch never meet.
//
// Each row has a record of floats, with a field for every value of the step, so a step allocates nothing and
// threads can take different rows through many steps without waiting for each other.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "devices/cpu/claims.h"
#include "devices/cpu/dense/gemm.h"
#include "devices/cpu/dense/weights.h"
#include "devices/cpu/vector/program.h"

namespace runnel::cpu::recurrent {

// A part of each row's record. A program may read or write up to a granule past its end.
struct Field {
  int64_t offset = 0;
  int64_t width = 0;
};

// One of the cluster's inputs, or a constant.
struct Source {
  const Tensor& Get(std::span<const Tensor> inputs) const { return input >= 0 ? inputs[input] : constant; }

  int input = -1;
  Tensor constant;
};

// The constant right operand of a product.
struct Factor {
  dense::Matrix matrix;
  dense::Weights packed;
};

// Fills a field before the first step.
struct Setting {
  Source source;
  Field field;
  bool may_broadcast = false;  // Whether one row may stand for all.
};

// Fills a field at each step, from [steps, batch, width]. With a factor the field gets the product, which
// does not depend on earlier steps, and so is computed for many of them at once.
struct Feed {
  Source sequence;
  int64_t width = 0;
  std::optional<size_t> factor;
  Field field;
};

// A source of width 1 is repeated.
struct CopyStep {
  Field from;
  Field to;
};

struct ProductStep {
  Field from;
  size_t factor = 0;
  Field to;
};

struct ProgramStep {
  VectorProgram program;
  std::vector<int64_t> offsets;  // Of the inputs, then the outputs.
  int64_t width = 0;
};

using Step = std::variant<CopyStep, ProductStep, ProgramStep>;

// A counter starts at some value and goes up by one. The loop ends when any of them reaches its limit.
struct Bound {
  Source start;
  Source limit;
};

struct Result {
  using Kind = op::Recurrence::Output::Kind;

  Kind kind;
  Field field;
  Source source;
};

struct Scan {
  // The weights that a step reads in turn, and the rough number of multiplications that one row's step is
  // worth.
  int64_t StepWeights() const;
  int64_t StepWork() const;
  int64_t FeedWeights() const;

  std::vector<Bound> bounds;
  std::vector<Source> index_starts;  // Of the counters that index lists, which must be zero.
  std::vector<Factor> factors;
  std::vector<Setting> settings;
  std::vector<Feed> feeds;  // There is one at least.
  std::vector<Step> steps;
  std::vector<CopyStep> carries;  // After each step and its results.
  std::vector<Result> results;
  int64_t record_size = 0;
  int64_t batch = Shape::kUnknown;  // Where a constant of the graph fixes it.
};

// A scan, and the part of a graph that it stands for. The cluster has no kernel yet.
struct Layer {
  Scan scan;
  Cluster cluster;
};

// Nothing if the cell of that Recurrence node holds what a scan cannot do.
std::optional<Layer> CompileLayer(const Graph& graph, int id, dense::WeightCache& cache);

}  // namespace runnel::cpu::recurrent
