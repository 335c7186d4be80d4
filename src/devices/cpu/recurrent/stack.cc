// Stacks of scans, each of which reads the sequence that the one before it writes.
//
// A small batch gives one layer's threads too few rows to share. The layers then run side by side instead,
// each a few steps behind the one before.
#include <algorithm>
#include <map>
#include <set>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/recurrent/matchers.h"
#include "devices/cpu/recurrent/runner.h"
#include "devices/cpu/vector/groups.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu {
namespace recurrent {
namespace {

struct Link {
  Layer layer;
  // The nodes that derive its other inputs from the shape of the sequence before it. They read none of its
  // values.
  std::vector<int> glue;
};

class StackKernel final : public Kernel {
 public:
  StackKernel(const Graph& graph, const Cluster& whole, std::vector<Link> links) {
    Cluster glue{.inputs = whole.inputs};
    for (Link& link : links) {
      const Cluster& cluster = link.layer.cluster;
      glue.nodes = link.glue;
      glue.outputs = cluster.inputs;
      stages_.push_back({std::move(link.layer.scan), Unfused(graph, glue), Unfused(graph, cluster),
                         cluster.inputs.size(), cluster.outputs.size()});
      glue.inputs.resize(whole.inputs.size());
      glue.inputs.insert(glue.inputs.end(), cluster.outputs.begin(), cluster.outputs.end());
    }
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    ASSIGN_OR_RETURN(std::vector<Runner> runners, StartPipeline(context, inputs));
    ASSIGN_OR_RETURN(std::vector<Tensor> results,
                     runners.empty() ? RunInTurn(context, inputs) : RunPipeline(context, runners));
    std::move(results.begin(), results.end(), outputs.begin());
    return absl::OkStatus();
  }

 private:
  struct Stage {
    absl::StatusOr<std::vector<Tensor>> Inputs(Context& context, std::span<const Tensor> outer,
                                               std::span<const Tensor> previous) const {
      std::vector<Tensor> known(outer.begin(), outer.end());
      known.insert(known.end(), previous.begin(), previous.end());
      std::vector<Tensor> inputs(input_count);
      RETURN_IF_ERROR(glue.Run(context, known, inputs));
      return inputs;
    }

    Scan scan;
    Unfused glue;
    Unfused loop;  // For inputs that do not fit the scan.
    size_t input_count;
    size_t output_count;
  };

  absl::StatusOr<std::vector<Tensor>> RunInTurn(Context& context, std::span<const Tensor> outer) const {
    std::vector<Tensor> results;
    for (const Stage& stage : stages_) {
      ASSIGN_OR_RETURN(std::vector<Tensor> inputs, stage.Inputs(context, outer, results));
      if (const std::optional<Extent> extent = Measure(stage.scan, inputs)) {
        Runner runner(stage.scan, context, *extent, std::move(inputs));
        RETURN_IF_ERROR(runner.Run());
        results = std::move(runner.outputs());
      } else {
        results.assign(stage.output_count, Tensor());
        RETURN_IF_ERROR(stage.loop.Run(context, inputs, results));
      }
    }
    return results;
  }

  // The steps that a layer takes between two meetings of the threads, or 0 if a pipeline would not be faster.
  int64_t PipelineChunk(Extent extent, int64_t threads) const {
    constexpr int64_t kRowsOfATile = 6;
    constexpr int64_t kWorkOfARound = 400'000;  // In multiplications. It dwarfs the cost of a meeting.
    // Reading the weights takes as long as multiplying two rows by them.
    constexpr int64_t kFewestRows = 2;
    int64_t work = 0;
    for (const Stage& stage : stages_) {
      if (stage.scan.StepWeights() > kCachedWeights) return 0;
      work = std::max(work, stage.scan.StepWork());
    }
    const int64_t layers = std::ssize(stages_);
    const int64_t chunk = CeilDiv(std::max(kRowsOfATile, kWorkOfARound / work), extent.batch);
    const int64_t chunks = CeilDiv(extent.steps, chunk);
    // Both in rows multiplied by the busiest thread. A pipeline takes `layers - 1` rounds to fill.
    const int64_t in_turn = chunks * layers * std::max(kFewestRows, CeilDiv(extent.batch, threads));
    const int64_t piped =
        (chunks + layers - 1) * CeilDiv(layers, threads) * std::max(kFewestRows, extent.batch);
    return piped < in_turn ? chunk : 0;
  }

  // None when the layers should run in turn.
  absl::StatusOr<std::vector<Runner>> StartPipeline(Context& context, std::span<const Tensor> outer) const {
    std::vector<Runner> runners;
    if (stages_.size() == 1 || context.threads() == 1) return runners;
    runners.reserve(stages_.size());
    std::optional<Extent> first;
    for (const Stage& stage : stages_) {
      const std::span<const Tensor> previous = first ? runners.back().outputs() : std::span<const Tensor>();
      ASSIGN_OR_RETURN(std::vector<Tensor> inputs, stage.Inputs(context, outer, previous));
      const std::optional<Extent> extent = Measure(stage.scan, inputs);
      if (!first) first = extent;
      const int64_t chunk = extent && extent == first ? PipelineChunk(*extent, context.threads()) : 0;
      if (chunk == 0) return std::vector<Runner>();
      RETURN_IF_ERROR(runners.emplace_back(stage.scan, context, *extent, std::move(inputs)).Start(chunk));
    }
    // A layer with less to do takes over some of the next one's products, of the items that it has just made.
    for (size_t layer = 1; layer < runners.size() && std::ssize(runners) <= context.threads(); ++layer) {
      const Scan& scan = stages_[layer].scan;
      const int64_t spare =
          std::min((scan.StepWork() - stages_[layer - 1].scan.StepWork()) / 2, scan.FeedWeights());
      if (spare > 0)
        RETURN_IF_ERROR(
            runners[layer].ShareFeeds(static_cast<double>(spare) / static_cast<double>(scan.FeedWeights())));
    }
    return runners;
  }

  static absl::StatusOr<std::vector<Tensor>> RunPipeline(Context& context, std::vector<Runner>& runners) {
    for (int64_t round = 0; !runners.back().is_done(); ++round) {
      // A thread gets the same task in every round, and so keeps that layer's weights in its cache.
      RETURN_IF_ERROR(dense::RunTasks(context, context.threads(), std::ssize(runners), [&](int64_t layer) {
        if (layer > round || runners[layer].is_done()) return;
        runners[layer].Advance();
        if (layer + 1 < std::ssize(runners)) runners[layer + 1].Assist(round - layer);
      }));
    }
    RETURN_IF_ERROR(runners.back().Finish());
    return std::move(runners.back().outputs());
  }

  std::vector<Stage> stages_;
};

bool MayBeGlue(const Node& node) {
  return node.kernel != nullptr && node.effect == Effect::kNone && node.outputs.size() == 1;
}

// Whether a Recurrence reads `sequence` only an item at a time, and so can start before it is whole.
bool ReadsItemByItem(const Node& node, Edge sequence) {
  const std::vector<op::Recurrence::Argument>& arguments = node.As<op::Recurrence>()->arguments;
  return std::all_of(arguments.begin(), arguments.end(), [&](const op::Recurrence::Argument& argument) {
    return node.inputs[argument.input] != sequence || argument.kind == op::Recurrence::Argument::Kind::kItem;
  });
}

// The loop that alone reads a layer's one output, with the nodes that lie between the two.
std::optional<Link> NextLink(const Claims& claims, const Layer& before, std::map<int, Layer>& layers) {
  constexpr size_t kMostBetween = 64;
  if (before.scan.results.size() != 1 || before.scan.results[0].kind != Result::Kind::kEveryStep)
    return std::nullopt;
  const int sequence = before.cluster.outputs[0].node;
  std::set<int> between = {sequence};
  std::set<int> with_values = {sequence};
  auto next = layers.end();
  for (int id : between) {
    for (int user : claims.users({id, 0})) {
      if (user == Claims::kResult || between.size() > kMostBetween) return std::nullopt;
      const Node& node = claims.node(user);
      if (node.op == OpId::kRecurrence) {
        if (next != layers.end() && next->first != user) return std::nullopt;
        if (with_values.contains(id) && (id != sequence || !ReadsItemByItem(node, {id, 0})))
          return std::nullopt;
        if (next = layers.find(user); next == layers.end()) return std::nullopt;
        continue;
      }
      if (!MayBeGlue(node)) return std::nullopt;
      if (with_values.contains(id) && node.op != OpId::kShape) {
        if (node.op != OpId::kTranspose) return std::nullopt;
        with_values.insert(user);
      }
      between.insert(user);
    }
  }
  if (next == layers.end()) return std::nullopt;
  Link link{std::move(next->second)};
  layers.erase(next);
  between.erase(sequence);
  link.glue.assign(between.begin(), between.end());
  return link;
}

// Only guides the schedule, so a size that is unknown may be guessed.
double FlopsOf(const Graph& graph, const Layer& layer) {
  constexpr int64_t kTypicalSteps = 32;
  const Source& sequence = layer.scan.feeds[0].sequence;
  const Shape& shape =
      sequence.input < 0 ? sequence.constant.shape() : graph.type(layer.cluster.inputs[sequence.input]).shape;
  return 2.0 * static_cast<double>(layer.scan.StepWork()) *
         static_cast<double>(MergeDims(shape[0], kTypicalSteps)) *
         static_cast<double>(MergeDims(shape[1], 1));
}

Cluster Join(const Graph& graph, std::vector<Link> links) {
  // It may use several threads, but the two directions of a layer are still worth running side by side.
  Cluster whole{.outputs = links.back().layer.cluster.outputs, .label = "scan", .serial = true};
  std::vector<Edge> reads;
  for (const Link& link : links) {
    const Cluster& cluster = link.layer.cluster;
    whole.nodes.insert(whole.nodes.end(), cluster.nodes.begin(), cluster.nodes.end());
    whole.nodes.insert(whole.nodes.end(), link.glue.begin(), link.glue.end());
    whole.flops += FlopsOf(graph, link.layer);
    reads.insert(reads.end(), cluster.inputs.begin(), cluster.inputs.end());
    for (int id : link.glue)
      reads.insert(reads.end(), graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
  }
  const std::set<int> inside(whole.nodes.begin(), whole.nodes.end());
  std::set<int64_t> seen;
  for (Edge edge : reads) {
    if (!inside.contains(edge.node) && graph.constant(edge) == nullptr && seen.insert(KeyOf(edge)).second) {
      whole.inputs.push_back(edge);
    }
  }
  whole.kernel = std::make_shared<StackKernel>(graph, whole, std::move(links));
  return whole;
}

}  // namespace
}  // namespace recurrent

void ClaimScans(Claims& claims, dense::WeightCache& cache) {
  std::map<int, recurrent::Layer> layers;
  for (int id = 0; id < std::ssize(claims.graph().nodes); ++id) {
    if (claims.node(id).op != OpId::kRecurrence) continue;
    if (std::optional<recurrent::Layer> layer = recurrent::CompileLayer(claims.graph(), id, cache)) {
      layers.emplace(id, *std::move(layer));
    }
  }
  while (!layers.empty()) {
    std::vector<recurrent::Link> links;
    links.push_back({std::move(layers.extract(layers.begin()).mapped())});
    while (std::optional<recurrent::Link> next = recurrent::NextLink(claims, links.back().layer, layers)) {
      links.push_back(*std::move(next));
    }
    claims.Add(recurrent::Join(claims.graph(), std::move(links)));
  }
}

}  // namespace runnel::cpu
