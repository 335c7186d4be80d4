// Fused elementwise groups: one pass over memory, whatever the number of ops.
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "absl/container/inlined_vector.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/broadcast.h"
#include "devices/cpu/vector/groups.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/program.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu {
namespace {

constexpr int64_t kMaxTile = 1024;  // In elements, so that a few buffers fit in the nearest cache.
// Room for the most operands at the smallest tile.
constexpr int64_t kStagingFloats = VectorProgram::kMaxOperands * (2 * kGranule + kMaxLanes);

// An input, as the program is to see it.
struct Source {
  enum class Kind : uint8_t { kWhole, kSingle, kBroadcast };
  Kind kind;
  DType dtype;
  const void* data;
  const Broadcaster* broadcaster = nullptr;
};

struct Sink {
  DType dtype;
  void* data;
};

// Runs a program over a range of positions, a tile at a time. An operand that is not plain float32 memory
// passes through a buffer that stays in the first-level cache, and so does the ragged end of the range.
class TileWalker {
 public:
  TileWalker(const VectorProgram& program, std::span<const Source> sources, std::span<const Sink> sinks)
      : frame_(program), sources_(sources), sinks_(sinks), tile_(kMaxTile) {
    while ((std::ssize(sources) + std::ssize(sinks)) * BufferSize() > kStagingFloats) tile_ /= 2;
  }

  void Run(int64_t begin, int64_t end) {
    several_tiles_ = end - begin > tile_;
    for (size_t index = 0; index < sources_.size(); ++index) Prepare(index);
    while (begin < end) {
      const int64_t left = end - begin;
      const int64_t count = left < kGranule ? left : std::min(tile_, left / kGranule * kGranule);
      RunTile(begin, count);
      begin += count;
    }
  }

 private:
  int64_t BufferSize() const { return 2 * tile_ + kMaxLanes; }
  float* Buffer(size_t operand) { return &staging_[operand * BufferSize()]; }
  bool IsPeriodic(const Source& source) const {
    return several_tiles_ && source.broadcaster->period() <= tile_;
  }

  // Fills the buffers that serve every tile. A short pattern is laid out once, and read from any phase.
  void Prepare(size_t index) {
    const Source& source = sources_[index];
    float* buffer = Buffer(index);
    if (source.kind == Source::Kind::kSingle) {
      float value = 0;
      Widen(source.dtype, source.data, 0, 1, &value);
      ExpandRows(&value, 0, /*repeat=*/true, 1, kMaxLanes, buffer);
      frame_.Bind(index, Operand::Splat(buffer));
    } else if (source.kind == Source::Kind::kBroadcast && IsPeriodic(source)) {
      source.broadcaster->Read(0, source.broadcaster->period() + tile_, buffer);
    }
  }

  const float* Fetch(const Source& source, int64_t position, int64_t count, float* buffer) const {
    if (source.kind == Source::Kind::kBroadcast) {
      if (IsPeriodic(source)) return buffer + position % source.broadcaster->period();
      if (const float* found = source.broadcaster->Find(position, RoundUpToGranule(count))) return found;
      source.broadcaster->Read(position, RoundUpToGranule(count), buffer);
      return buffer;
    }
    if (source.dtype == DType::kFloat32) {
      const float* data = static_cast<const float*>(source.data) + position;
      if (count >= kGranule) return data;
      PadToGranule(data, count, buffer);
      return buffer;
    }
    // Stale bytes could be subnormal numbers, which are slow.
    if (count < kGranule) std::fill_n(buffer, kGranule, 0.0F);
    Widen(source.dtype, source.data, position, count, buffer);
    return buffer;
  }

  void RunTile(int64_t position, int64_t count) {
    size_t operand = 0;
    for (const Source& source : sources_) {
      if (source.kind != Source::Kind::kSingle) {
        frame_.Bind(operand, Operand::Array(Fetch(source, position, count, Buffer(operand))));
      }
      ++operand;
    }
    for (const Sink& sink : sinks_) {
      const bool direct = sink.dtype == DType::kFloat32 && count >= kGranule;
      frame_.Bind(operand,
                  Operand::Array(direct ? static_cast<float*>(sink.data) + position : Buffer(operand)));
      ++operand;
    }
    frame_.Run(count);
    operand = sources_.size();
    for (const Sink& sink : sinks_) {
      if (sink.dtype == DType::kBool) {
        NarrowToBool(Buffer(operand), count, static_cast<bool*>(sink.data) + position);
      } else if (count < kGranule) {
        std::copy_n(Buffer(operand), count, static_cast<float*>(sink.data) + position);
      }
      ++operand;
    }
  }

  VectorProgram::Frame frame_;
  std::span<const Source> sources_;
  std::span<const Sink> sinks_;
  int64_t tile_;
  bool several_tiles_ = false;
  alignas(64) std::array<float, kStagingFloats> staging_;
};

// For each output, the inputs that it is computed from.
std::vector<std::vector<int>> InputsOfOutputs(const Graph& graph, const Cluster& cluster) {
  std::map<int64_t, std::set<int>> reached;
  for (int index = 0; index < std::ssize(cluster.inputs); ++index)
    reached[KeyOf(cluster.inputs[index])] = {index};
  for (int id : cluster.nodes) {
    for (Edge input : graph.nodes[id].inputs) {
      const std::set<int>& before = reached[KeyOf(input)];
      reached[KeyOf({id, 0})].insert(before.begin(), before.end());
    }
  }
  std::vector<std::vector<int>> lists;
  for (Edge output : cluster.outputs) {
    const std::set<int>& inputs = reached[KeyOf(output)];
    lists.emplace_back(inputs.begin(), inputs.end());
  }
  return lists;
}

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(const Graph& graph, const Cluster& cluster, VectorProgram program)
      : program_(std::move(program)), shape_(graph.type(cluster.outputs[0]).shape) {
    for (Edge output : cluster.outputs) dtypes_.push_back(graph.type(output).dtype);
    const auto is_static = [&](Edge edge) { return graph.type(edge).shape.is_static(); };
    if (shape_.is_static() && std::all_of(cluster.inputs.begin(), cluster.inputs.end(), is_static)) return;
    shape_ = Shape(Dims(std::max(shape_.rank(), 0), 1));
    inputs_of_outputs_ = InputsOfOutputs(graph, cluster);
    unfused_.emplace(graph, cluster);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (!unfused_) return RunFused(context, shape_, inputs, outputs);
    const std::optional<Shape> shape = CommonShape(inputs);
    return shape ? RunFused(context, *shape, inputs, outputs) : unfused_->Run(context, inputs, outputs);
  }

 private:
  // The shape of every output, if they have one and the same.
  std::optional<Shape> CommonShape(std::span<const Tensor> inputs) const {
    std::optional<Shape> common;
    for (const std::vector<int>& indices : inputs_of_outputs_) {
      Shape shape = shape_;
      for (int index : indices) {
        if (inputs[index].shape() == shape) continue;
        absl::StatusOr<Shape> wider = Broadcast(shape, inputs[index].shape());
        if (!wider.ok()) return std::nullopt;
        shape = *std::move(wider);
      }
      if (common && *common != shape) return std::nullopt;
      common = std::move(shape);
    }
    return common;
  }

  absl::StatusOr<Tensor> MakeOutput(Context& context, const Shape& shape, int output,
                                    std::span<Tensor> inputs) const {
    for (int index = 0; index < std::ssize(inputs); ++index) {
      const Tensor& input = inputs[index];
      if (input.is_exclusive() && input.dtype() == dtypes_[output] && program_.MayOverwrite(index, output) &&
          input.shape() == shape) {
        return input;
      }
    }
    return context.Allocate(dtypes_[output], shape);
  }

  absl::Status RunFused(Context& context, const Shape& shape, std::span<Tensor> inputs,
                        std::span<Tensor> outputs) const {
    absl::InlinedVector<Sink, 4> sinks;
    for (int index = 0; index < std::ssize(outputs); ++index) {
      ASSIGN_OR_RETURN(outputs[index], MakeOutput(context, shape, index, inputs));
      sinks.push_back({dtypes_[index], outputs[index].mutable_data<std::byte>()});
    }
    const int64_t size = outputs[0].size();
    if (size == 0) return absl::OkStatus();

    absl::InlinedVector<Source, 8> sources;
    absl::InlinedVector<Broadcaster, 2> broadcasters;
    for (Tensor& input : inputs) {
      if (input.size() == size || input.size() == 1) {
        const Source::Kind kind = input.size() == 1 ? Source::Kind::kSingle : Source::Kind::kWhole;
        sources.push_back({kind, input.dtype(), input.data<std::byte>()});
        continue;
      }
      if (input.dtype() != DType::kFloat32) {
        ASSIGN_OR_RETURN(Tensor wide, context.Allocate(DType::kFloat32, input.shape()));
        Widen(input.dtype(), input.data<std::byte>(), 0, input.size(), wide.mutable_data<float>());
        input = std::move(wide);
      }
      broadcasters.reserve(inputs.size());
      broadcasters.emplace_back(input.data<float>(), input.shape(), shape);
      sources.push_back({Source::Kind::kBroadcast, DType::kFloat32, nullptr, &broadcasters.back()});
    }

    const auto run_tiles = [&](int64_t begin, int64_t end) {
      TileWalker(program_, sources, sinks).Run(begin * kMaxTile, std::min(end * kMaxTile, size));
    };
    if (size <= kMaxTile) {
      run_tiles(0, 1);
    } else {
      constexpr double kNanosecondsToMove = 0.06;
      const double each = program_.nanoseconds() + kNanosecondsToMove * (inputs.size() + outputs.size());
      context.ParallelFor(CeilDiv(size, kMaxTile), each * kMaxTile, run_tiles);
    }
    return absl::OkStatus();
  }

  VectorProgram program_;
  std::vector<DType> dtypes_;
  Shape shape_;  // Of the outputs when all is static. Otherwise ones, which give the least rank.
  std::vector<std::vector<int>> inputs_of_outputs_;
  std::optional<Unfused> unfused_;
};

}  // namespace

void ClaimElementwise(Claims& claims) {
  const Graph& graph = claims.graph();
  const auto takes = [&](const Node& node) { return VectorProgram::Takes(graph, node); };
  // A smaller value is computed once on its own, rather than at every position that it is broadcast to.
  const auto joins = [](const Node& a, const Node& b) { return a.outputs[0].shape == b.outputs[0].shape; };
  for (std::vector<int>& nodes : FindGroups(claims, {takes, joins, VectorProgram::kMaxNodes})) {
    Cluster cluster{.nodes = std::move(nodes), .label = "elementwise"};
    cluster.outputs = claims.OutputsOf(cluster.nodes);
    if (cluster.outputs.empty()) continue;
    VectorProgram program(graph, cluster.nodes, cluster.outputs);
    cluster.inputs = program.inputs();
    const int64_t size = std::max<int64_t>(graph.type(cluster.outputs[0]).shape.num_elements(), 0);
    cluster.flops = static_cast<double>(size) * static_cast<double>(cluster.nodes.size());
    cluster.kernel = std::make_shared<ElementwiseKernel>(graph, cluster, std::move(program));
    claims.Add(std::move(cluster));
  }
}

}  // namespace runnel::cpu
