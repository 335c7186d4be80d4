// Trimming, measuring, cutting and joining strings.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

bool IsTrailByte(char byte) { return (byte & 0xC0) == 0x80; }

bool CountsCharacters(const NodeSpec& node) { return node.Choice("unit", {"BYTE", "UTF8_CHAR"}) == 1; }

struct StringStrip : KeepsShape {
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    std::string* stripped = out.mutable_data<std::string>();
    for (const std::string& text : input.values<std::string>()) {
      *stripped++ = ToStd(absl::StripAsciiWhitespace(text));
    }
    return absl::OkStatus();
  }
};

struct StringLength : KeepsShape {
  bool characters;

  static StringLength Parse(NodeSpec& node) { return {{}, CountsCharacters(node)}; }
  absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) const {
    auto* length = out.mutable_data<int32_t>();
    for (const std::string& text : input.values<std::string>()) {
      const int64_t trailing = characters ? std::count_if(text.begin(), text.end(), IsTrailByte) : 0;
      *length++ = static_cast<int32_t>(text.size() - trailing);
    }
    return absl::OkStatus();
  }
};

// Where element `index` of a broadcast result lies in one of its operands.
int64_t BroadcastSource(int64_t index, const Shape& result, const Shape& operand) {
  int64_t source = 0;
  int64_t stride = 1;
  for (int back = 1; back <= operand.rank(); ++back) {
    const int64_t size = result[result.rank() - back];
    const int64_t own_size = operand[operand.rank() - back];
    if (own_size != 1) source += index % size * stride;
    stride *= own_size;
    index /= size;
  }
  return source;
}

struct Substr {
  bool characters;

  static Substr Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {CountsCharacters(node)};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, const Shape& pos, const Shape& len) {
    if (!Compatible(pos, len)) return Invalid("pos and len must have one shape, but are ", pos, " and ", len);
    return Broadcast(input, pos);
  }

  // Moves `at` by `count` units, or back by -count. False if the text ends first.
  bool Move(std::string_view text, int64_t count, int64_t& at) const {
    const auto size = static_cast<int64_t>(text.size());
    if (!characters) {
      const int64_t moved = std::clamp(count, -at, size - at);
      at += moved;
      return moved == count;
    }
    for (; count > 0 && at < size; --count) {
      while (++at < size && IsTrailByte(text[at])) {
      }
    }
    for (; count < 0 && at > 0; ++count) {
      while (--at > 0 && IsTrailByte(text[at])) {
      }
    }
    return count == 0;
  }

  absl::Status Run(Context& context, const Tensor& input, const Tensor& pos, const Tensor& len,
                   Tensor& out) const {
    TextBudget budget(context);
    for (int64_t i = 0; i < out.size(); ++i) {
      const std::string& text = input.data<std::string>()[BroadcastSource(i, out.shape(), input.shape())];
      const int64_t which = BroadcastSource(i, out.shape(), pos.shape());
      const int64_t position = IntAt(pos, which);
      const int64_t length = IntAt(len, which);
      int64_t begin = position < 0 ? std::ssize(text) : 0;
      if (!Move(text, position, begin)) return Invalid("pos ", position, " is outside ", Quoted(text));
      int64_t end = begin;
      if (length < 0 && characters && position < 0) return Invalid("len and pos cannot both be negative");
      // A negative length takes all the remaining bytes, but no characters.
      Move(text, length >= 0 ? length : characters ? 0 : std::ssize(text), end);
      RETURN_IF_ERROR(budget.Take(end - begin));
      out.mutable_data<std::string>()[i].assign(text, begin, end - begin);
    }
    return absl::OkStatus();
  }
};

struct Joiner {
  std::string separator;

  absl::Status Append(TextBudget& budget, bool first, const std::string& part, std::string& joined) const {
    RETURN_IF_ERROR(budget.Take(std::ssize(part) + std::ssize(separator)));
    if (!first) joined += separator;
    joined += part;
    return absl::OkStatus();
  }
};

struct StringJoin : Joiner {
  static StringJoin Parse(NodeSpec& node) { return {{node.String("separator")}}; }
  static absl::StatusOr<Shape> Infer(Operands parts) {
    std::optional<Shape> shape;
    bool all_scalars = true;
    for (const Operand& part : parts) {
      all_scalars &= part.shape.rank() == 0;
      if (part.shape.rank() <= 0) continue;
      if (shape && !Compatible(*shape, part.shape)) {
        return Invalid("inputs must be scalars or have one shape, but two are ", *shape, " and ", part.shape);
      }
      ASSIGN_OR_RETURN(shape, Merge(shape.value_or(part.shape), part.shape));
    }
    return shape.value_or(all_scalars ? Shape{} : Shape::UnknownRank());
  }
  absl::Status Run(Context& context, Inputs parts, Tensor& out) const {
    TextBudget budget(context);
    for (int64_t i = 0; i < out.size(); ++i) {
      for (const Tensor& part : parts) {
        RETURN_IF_ERROR(Append(budget, &part == parts.data(),
                               part.data<std::string>()[part.rank() == 0 ? 0 : i],
                               out.mutable_data<std::string>()[i]));
      }
    }
    return absl::OkStatus();
  }
};

// Joins the axes in the order given: the first one's strings end up next to each other.
struct ReduceJoin : Joiner {
  bool keep_dims;

  static ReduceJoin Parse(NodeSpec& node) { return {{node.String("separator")}, node.Bool("keep_dims")}; }

  static absl::StatusOr<Dims> ResolveAxes(const Tensor& axes, int rank) {
    Dims resolved;
    for (int64_t i = 0; i < axes.size(); ++i) {
      ASSIGN_OR_RETURN(const int axis, ResolveAxis(IntAt(axes, i), rank));
      if (std::count(resolved.begin(), resolved.end(), axis) > 0)
        return Invalid("axis ", axis, " is repeated");
      resolved.push_back(axis);
    }
    return resolved;
  }
  absl::StatusOr<Shape> Infer(const Shape& input, const Operand& axes) const {
    if (!input.has_rank() || axes.value == nullptr) return Shape::OfRank(keep_dims ? input.rank() : -1);
    ASSIGN_OR_RETURN(const Dims joined, ResolveAxes(*axes.value, input.rank()));
    Shape shape;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool stays = std::count(joined.begin(), joined.end(), axis) == 0;
      if (stays || keep_dims) shape.push_back(stays ? input[axis] : 1);
    }
    return shape;
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& axes, Tensor& out) const {
    if (input.size() == 0) return absl::OkStatus();
    // With the other axes after these, innermost first, counting visits the strings in the output's order.
    ASSIGN_OR_RETURN(Dims order, ResolveAxes(axes, input.rank()));
    for (int axis = input.rank() - 1; axis >= 0; --axis) {
      if (std::count(order.begin(), order.end(), axis) == 0) order.push_back(axis);
    }
    const Dims strides = RowMajorStrides(input.shape());
    const int64_t parts = input.size() / out.size();
    TextBudget budget(context);
    for (int64_t i = 0; i < input.size(); ++i) {
      int64_t source = 0;
      int64_t rest = i;
      for (const int64_t axis : order) {
        const int64_t size = input.dim(static_cast<int>(axis));
        source += rest % size * strides[axis];
        rest /= size;
      }
      RETURN_IF_ERROR(Append(budget, i % parts == 0, input.data<std::string>()[source],
                             out.mutable_data<std::string>()[i / parts]));
    }
    return absl::OkStatus();
  }
};

struct UnsortedSegmentJoin : Joiner {
  static UnsortedSegmentJoin Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    node.Expect(2, kIndices);
    return {{node.String("separator")}};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, const Shape& ids, const Operand& num_segments) {
    int64_t count = Shape::kUnknown;
    if (num_segments.value != nullptr) {
      ASSIGN_OR_RETURN(count, ScalarInt(*num_segments.value, "num_segments"));
      if (count < 0) return Invalid("num_segments must not be negative, but is ", count);
    }
    if (!input.has_rank() || !ids.has_rank()) return Shape::UnknownRank();
    if (ids.rank() == 0 || ids.rank() > input.rank() || !Compatible(SubShape(input, 0, ids.rank()), ids)) {
      return Invalid("the shape of segment_ids, ", ids, ", must start that of inputs, ", input);
    }
    return Concatenate({count}, SubShape(input, ids.rank()));
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& ids, const Tensor& /*num_segments*/,
                   Tensor& out) const {
    if (input.size() == 0) return absl::OkStatus();
    const int64_t width = input.size() / ids.size();
    ASSIGN_OR_RETURN(Tensor begun, context.Zeros(DType::kBool, {out.dim(0)}));
    TextBudget budget(context);
    for (int64_t row = 0; row < ids.size(); ++row) {
      const int64_t id = IntAt(ids, row);
      if (id < 0 || id >= out.dim(0)) return Invalid("segment id ", id, " is not in [0, ", out.dim(0), ")");
      const bool first = !std::exchange(begun.mutable_data<bool>()[id], true);
      for (int64_t i = 0; i < width; ++i) {
        RETURN_IF_ERROR(Append(budget, first, input.data<std::string>()[row * width + i],
                               out.mutable_data<std::string>()[id * width + i]));
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterStringOps(OpRegistry& ops) {
  ops.Host<StringStrip>("StringStrip", {.elementwise = true});
  ops.Host<StringLength>("StringLength", {.elementwise = true});
  ops.Host<Substr>("Substr");
  ops.Host<StringJoin>("StringJoin");
  ops.Host<ReduceJoin>("ReduceJoin");
  ops.Host<UnsortedSegmentJoin>("UnsortedSegmentJoin");
}

}  // namespace runnel
