// From a Recurrence node to a scan.
#include "core/shapes.h"
#include "devices/cpu/recurrent/cell.h"
#include "devices/cpu/recurrent/scan.h"
#include "devices/cpu/vector/convert.h"

namespace runnel::cpu::recurrent {

std::optional<Layer> CompileLayer(const Graph& graph, int id, dense::WeightCache& cache) {
  using Argument = op::Recurrence::Argument;
  using Output = op::Recurrence::Output;
  const Node& node = graph.nodes[id];
  const op::Recurrence& recurrence = *node.As<op::Recurrence>();
  const Graph& cell = *recurrence.cell;

  Layer layer{.scan = {.batch = recurrence.batch}, .cluster = {.nodes = {id}}};
  Scan& scan = layer.scan;
  std::vector<Source> sources;
  for (const Edge input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    sources.push_back(constant != nullptr ? Source{.constant = *constant}
                                          : Source{.input = static_cast<int>(layer.cluster.inputs.size())});
    if (constant == nullptr) layer.cluster.inputs.push_back(input);
  }
  for (const auto& [start, limit, fixed_limit] : recurrence.counters)
    scan.bounds.push_back(
        {sources[start], limit >= 0 ? sources[limit] : Source{.constant = Tensor::Scalar(fixed_limit)}});
  for (const int start : recurrence.index_starts) scan.index_starts.push_back(sources[start]);

  CellCompiler compiler(cell, cache, scan);
  std::vector<Field> states;
  for (int arg = 0; arg < cell.arg_count; ++arg) {
    const auto [kind, input] = recurrence.arguments[arg];
    if (kind == Argument::Kind::kInvariant) {
      compiler.DefineInvariant({arg, 0}, sources[input]);
    } else if (kind == Argument::Kind::kState) {
      const std::optional<Field> field = compiler.DefineState({arg, 0}, sources[input]);
      if (!field) return std::nullopt;
      states.push_back(*field);
    } else {
      const TensorType& sequence = graph.type(node.inputs[input]);
      const int64_t width = MergeDims(sequence.shape[2], DimOrUnknown(cell.type({arg, 0}).shape, 1));
      if (!kInLanes.contains(sequence.dtype) || !compiler.DefineItem({arg, 0}, sources[input], width))
        return std::nullopt;
    }
  }
  if (!compiler.Compile()) return std::nullopt;
  for (size_t i = 0; i < states.size(); ++i) {
    if (!compiler.Carry(cell.results[i], states[i])) return std::nullopt;
  }

  for (const auto& [kind, result, input] : recurrence.outputs) {
    const std::optional<Field> field = kind == Output::Kind::kCounter ? Field()
                                       : kind == Output::Kind::kState
                                           ? states[result]
                                           : compiler.BatchField(cell.results[result]);
    if (!field) return std::nullopt;
    layer.cluster.outputs.push_back({id, static_cast<int>(scan.results.size())});
    scan.results.push_back({kind, *field, input >= 0 ? sources[input] : Source()});
  }
  if (scan.feeds.empty()) return std::nullopt;
  // An odd number of granules: records a multiple of 4 KiB apart would compete for the same lines of the
  // cache.
  scan.record_size = (scan.record_size + kGranule) | kGranule;
  return layer;
}

}  // namespace runnel::cpu::recurrent
