#include "devices/cpu/vector/walker.h"

#include <algorithm>
#include <array>

#include "core/status.h"
#include "devices/cpu/vector/convert.h"

namespace runnel::cpu {

// Runs a program a tile at a time. An operand that is not plain memory of its lanes' dtype passes through a
// buffer that stays in the first-level cache, and so does the ragged end of the range.
class BoundProgram::Walker {
 public:
  Walker(const BoundProgram& bound, std::span<const Sink> sinks, int64_t origin)
      : program_(bound.program_), frame_(program_), sources_(bound.sources_), sinks_(sinks), origin_(origin) {
    while ((std::ssize(sources_) + std::ssize(sinks)) * BufferBytes() > kStagingBytes) tile_ /= 2;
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
  // Room for the most operands at the smallest tile.
  static constexpr int64_t kStagingBytes =
      VectorProgram::kMaxOperands * (2 * kGranule * sizeof(double) + kVectorBytes);

  int64_t Bytes(int64_t lanes) const { return lanes * program_.lane_bytes(); }
  // A tile may start anywhere in a period of up to another tile.
  int64_t BufferBytes() const { return Bytes(2 * tile_) + kVectorBytes; }
  std::byte* Buffer(size_t operand) { return &staging_[operand * BufferBytes()]; }
  bool IsPeriodic(const Source& source) const {
    return several_tiles_ && source.broadcaster->period() <= tile_;
  }

  // Fills the buffers that serve every tile. A short pattern is laid out once, and read from any phase.
  void Prepare(size_t index) {
    const Source& source = sources_[index];
    std::byte* buffer = Buffer(index);
    if (source.kind == Source::Kind::kSingle) {
      std::byte* const value = buffer + kVectorBytes;
      Convert(source.dtype, source.data, program_.LaneDType(index), value, 1);
      ExpandRows(Bytes(1), value, 0, /*repeat=*/true, 1, kVectorBytes / Bytes(1), buffer);
      frame_.Bind(index, Operand::Splat(buffer));
    } else if (source.kind == Source::Kind::kBroadcast && IsPeriodic(source)) {
      source.broadcaster->Read(0, source.broadcaster->period() + tile_, buffer);
    }
  }

  const std::byte* Fetch(size_t index, int64_t position, int64_t count) {
    const Source& source = sources_[index];
    std::byte* const buffer = Buffer(index);
    if (source.kind == Source::Kind::kBroadcast) {
      if (IsPeriodic(source)) return buffer + Bytes(position % source.broadcaster->period());
      if (const std::byte* found = source.broadcaster->Find(position, RoundUpToGranule(count))) return found;
      source.broadcaster->Read(position, RoundUpToGranule(count), buffer);
      return buffer;
    }
    if (source.dtype == program_.LaneDType(index)) {
      if (count >= kGranule) return source.data + Bytes(position);
      CopyPadded(source.data + Bytes(position), Bytes(count), Bytes(kGranule), buffer);
      return buffer;
    }
    // Stale bytes could be numbers that take a function's slow path.
    if (count < kGranule) std::fill_n(buffer, Bytes(kGranule), std::byte{0});
    Convert(source.dtype, source.data + position * ElementSize(source.dtype), program_.LaneDType(index),
            buffer, count);
    return buffer;
  }

  void RunTile(int64_t position, int64_t count) {
    for (size_t index = 0; index < sources_.size(); ++index) {
      if (sources_[index].kind != Source::Kind::kSingle)
        frame_.Bind(index, Operand::Array(Fetch(index, position, count)));
    }
    const auto is_direct = [&](const Sink& sink, size_t operand) {
      return sink.dtype == program_.LaneDType(operand) && count >= kGranule;
    };
    size_t operand = sources_.size();
    for (const Sink& sink : sinks_) {
      frame_.Bind(operand, Operand::Array(is_direct(sink, operand) ? sink.data + Bytes(position - origin_)
                                                                   : Buffer(operand)));
      ++operand;
    }
    frame_.Run(count);
    operand = sources_.size();
    for (const Sink& sink : sinks_) {
      if (!is_direct(sink, operand)) {
        Convert(program_.LaneDType(operand), Buffer(operand), sink.dtype,
                sink.data + (position - origin_) * ElementSize(sink.dtype), count);
      }
      ++operand;
    }
  }

  const VectorProgram& program_;
  VectorProgram::Frame frame_;
  const std::span<const Source> sources_;
  const std::span<const Sink> sinks_;
  const int64_t origin_;
  int64_t tile_ = kMaxTile;
  bool several_tiles_ = false;
  alignas(kVectorBytes) std::array<std::byte, kStagingBytes> staging_;
};

absl::Status BoundProgram::Bind(const Context& context, const Shape& shape, std::span<Tensor> inputs) {
  const int64_t size = shape.num_elements();
  for (Tensor& input : inputs) {
    if (input.size() == size || input.size() == 1) {
      const Source::Kind kind = input.size() == 1 ? Source::Kind::kSingle : Source::Kind::kWhole;
      sources_.push_back({kind, input.dtype(), input.data<std::byte>()});
      continue;
    }
    if (const DType lane = program_.LaneDType(sources_.size()); input.dtype() != lane) {
      ASSIGN_OR_RETURN(Tensor wide, context.Allocate(lane, input.shape()));
      Convert(input.dtype(), input.data<std::byte>(), lane, wide.mutable_data<std::byte>(), input.size());
      input = std::move(wide);
    }
    broadcasters_.reserve(inputs.size());
    sources_.push_back(
        {Source::Kind::kBroadcast, input.dtype(), nullptr, &broadcasters_.emplace_back(input, shape)});
  }
  return absl::OkStatus();
}

void BoundProgram::Run(int64_t begin, int64_t end, std::span<const Sink> sinks, int64_t origin) const {
  Walker(*this, sinks, origin).Run(begin, end);
}

double BoundProgram::nanoseconds() const {
  constexpr double kNanosecondsToMoveAByte = 0.015;
  return program_.nanoseconds() +
         kNanosecondsToMoveAByte * static_cast<double>(program_.lane_bytes() * (std::ssize(sources_) + 1));
}

}  // namespace runnel::cpu
