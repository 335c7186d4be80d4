#include "ops/math/map_elements.h"

#include <array>

#include "core/dtypes.h"
#include "core/environment.h"
#include "core/shapes.h"

namespace runnel {
namespace {

constexpr int64_t kTile = 512;
constexpr size_t kWidestElement = sizeof(std::complex<double>);
// Too few elements for any loop to repay a thread.
constexpr int64_t kFewElements = 64;

template <size_t kWidth>
void Repeat(const std::byte* from, std::byte* to, int64_t count) {
  constexpr int64_t kLanes = kVectorBytes / kWidth;
  std::array<std::byte, kVectorBytes> block;
  for (int64_t lane = 0; lane < kLanes; ++lane) std::memcpy(&block[lane * kWidth], from, kWidth);
  for (int64_t i = 0; i < count; i += kLanes) std::memcpy(to + i * kWidth, block.data(), kVectorBytes);
}

// May write up to kVectorBytes past the end.
void Repeat(size_t width, const std::byte* from, std::byte* to, int64_t count) {
  switch (width) {
    case 1:
      return Repeat<1>(from, to, count);
    case 2:
      return Repeat<2>(from, to, count);
    case 4:
      return Repeat<4>(from, to, count);
    case 8:
      return Repeat<8>(from, to, count);
    default:
      return Repeat<kWidestElement>(from, to, count);
  }
}

// Reads an input as if it had the output's shape, a tile at a time.
class TileReader {
 public:
  void Open(const Tensor& input, const Shape& shape) {
    data_ = input.data<std::byte>();
    width_ = static_cast<int64_t>(ElementSize(input.dtype()));
    int64_t stride = 1;
    for (int back = 1; back <= shape.rank(); ++back) {
      const int64_t size = shape[shape.rank() - back];
      if (size == 1) continue;
      const bool repeats = back > input.rank() || input.dim(input.rank() - back) == 1;
      if (!axes_.empty() && repeats == (axes_.back().stride == 0)) {
        axes_.back().size *= size;
      } else {
        axes_.push_back({size, repeats ? 0 : stride});
      }
      if (!repeats) stride *= size;
    }
    if (axes_.empty()) axes_.push_back({1, 1});
  }

  // A count of 1 never copies, so it suits elements that are more than their bytes.
  const std::byte* Read(int64_t start, int64_t count) {
    const Axis& run = axes_.front();
    int64_t offset = Seek(start);
    if (run.position + count <= run.size) {
      if (run.stride != 0 || count == 1) return data_ + offset * width_;
      if (offset != repeated_offset_ || count > repeated_count_) {
        Repeat(width_, data_ + offset * width_, tile_.data(), count);
        repeated_offset_ = offset;
        repeated_count_ = count;
      }
      return tile_.data();
    }
    repeated_count_ = 0;
    for (int64_t done = 0; done < count; offset = NextRun(offset)) {
      const int64_t length = std::min(count - done, run.size - run.position);
      if (run.stride == 0) {
        Repeat(width_, data_ + offset * width_, &tile_[done * width_], length);
      } else {
        std::memcpy(&tile_[done * width_], data_ + offset * width_, length * width_);
      }
      done += length;
    }
    return tile_.data();
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;  // Zero where the input repeats.
    int64_t position = 0;
  };

  int64_t Seek(int64_t index) {
    int64_t offset = 0;
    for (Axis& axis : axes_) {
      const int64_t outer = index < axis.size ? 0 : index / axis.size;
      axis.position = index - outer * axis.size;
      offset += axis.position * axis.stride;
      index = outer;
    }
    return offset;
  }

  int64_t NextRun(int64_t offset) {
    for (size_t i = 0; i < axes_.size(); ++i) {
      Axis& axis = axes_[i];
      if (i > 0 && axis.position + 1 < axis.size) {
        ++axis.position;
        return offset + axis.stride;
      }
      offset -= axis.position * axis.stride;
      axis.position = 0;
    }
    return offset;
  }

  const std::byte* data_ = nullptr;
  int64_t width_ = 0;
  absl::InlinedVector<Axis, 4> axes_;  // The innermost first, with neighbours of one kind merged.
  int64_t repeated_offset_ = 0;
  int64_t repeated_count_ = 0;
  alignas(kVectorBytes) std::array<std::byte, kTile * kWidestElement + kVectorBytes> tile_;
};

void MapRange(const ElementLoop& loop, std::span<const Tensor* const> inputs, Tensor& out, int64_t begin,
              int64_t end) {
  std::array<TileReader, kMaxElementwiseInputs> readers;
  std::array<std::vector<std::string>, kMaxElementwiseInputs> repeated;  // A tile of one short string.
  int64_t step = end - begin;
  for (size_t i = 0; i < inputs.size(); ++i) {
    readers[i].Open(*inputs[i], out.shape());
    if (inputs[i]->size() == out.size()) continue;
    if (inputs[i]->dtype() == DType::kString && inputs[i]->size() == 1) {
      const std::string& text = *inputs[i]->data<std::string>();
      if (text.size() <= std::string().capacity()) repeated[i].assign(std::min(step, kTile), text);
    }
    step = std::min(step, kPlain.contains(inputs[i]->dtype()) || !repeated[i].empty() ? kTile : 1);
  }
  const size_t width = ElementSize(out.dtype());
  std::array<const void*, kMaxElementwiseInputs> tiles{};
  for (int64_t start = begin; start < end; start += step) {
    const int64_t count = std::min(step, end - start);
    for (size_t i = 0; i < inputs.size(); ++i)
      tiles[i] =
          repeated[i].empty() ? readers[i].Read(start, count) : static_cast<const void*>(repeated[i].data());
    loop.run(tiles.data(), out.mutable_data<std::byte>() + start * width, count);
  }
}

// Whether the inputs' strings fit the budget once they are repeated to fill `count` elements.
absl::Status CheckRoomForCharacters(Context& context, std::span<const Tensor> inputs, int64_t count) {
  int64_t total = 0;
  for (const Tensor& input : inputs) {
    if (input.dtype() != DType::kString || input.size() == 0) continue;
    int64_t characters = 0;
    for (const std::string& text : input.values<std::string>()) characters += std::ssize(text);
    total = AddDims(total, MultiplyDims(characters, count / input.size()));
  }
  return context.environment().allocator().CheckRoom(total);
}

}  // namespace

absl::Status MapElements(Context& context, const ElementLoop& loop, std::span<Tensor> inputs, Tensor& out) {
  Shape joined;
  const Shape* shape = &inputs[0].shape();
  for (const Tensor& input : inputs.subspan(1)) {
    if (input.rank() == 0 || input.shape() == *shape) continue;
    ASSIGN_OR_RETURN(joined, Broadcast(*shape, input.shape()));
    shape = &joined;
  }

  if (loop.result == DType::kString)
    RETURN_IF_ERROR(CheckRoomForCharacters(context, inputs, shape->num_elements()));

  std::array<const Tensor*, kMaxElementwiseInputs> sources{};
  bool reused = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    sources[i] = &input;
    if (!reused && input.dtype() == loop.result && input.is_exclusive() &&
        (&input.shape() == shape || input.shape() == *shape)) {
      out = std::move(input);
      sources[i] = &out;
      reused = true;
    }
  }
  if (!reused) {
    ASSIGN_OR_RETURN(out, context.Allocate(loop.result, *shape));
  }

  std::array<const void*, kMaxElementwiseInputs> elements{};
  bool direct = out.size() <= kFewElements;
  for (size_t i = 0; i < inputs.size(); ++i) {
    elements[i] = sources[i]->data<std::byte>();
    direct = direct && sources[i]->size() == out.size();
  }
  if (direct) {
    loop.run(elements.data(), out.mutable_data<std::byte>(), out.size());
  } else {
    context.ParallelFor(out.size(), loop.nanoseconds, [&](int64_t begin, int64_t end) {
      MapRange(loop, std::span(sources).first(inputs.size()), out, begin, end);
    });
  }
  return absl::OkStatus();
}

}  // namespace runnel
