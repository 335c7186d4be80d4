#include "devices/cpu/recurrent/cell.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"

namespace runnel::cpu::recurrent {
namespace {

// Keeps a record's size from overflowing.
constexpr int64_t kWidest = int64_t{1} << 24;

// Zero unless the type is that of a matrix of known width.
int64_t WidthOf(const TensorType& type) {
  return type.shape.rank() == 2 && type.shape[1] > 0 && type.shape[1] <= kWidest ? type.shape[1] : 0;
}

bool IsLastAxis(const Node& node) {
  const int64_t axis = node.op == OpId::kSplit ? node.As<op::Split>()->axis : node.As<op::Concat>()->axis;
  return axis == 1 || axis == -1;
}

// The values of a constant that has one for each axis of a matrix.
std::optional<Dims> PairOf(const Graph& graph, Edge edge) {
  const Tensor* constant = graph.constant(edge);
  if (constant == nullptr || constant->shape() != Shape{2}) return std::nullopt;
  return IntsOf(*constant);
}

}  // namespace

Field CellCompiler::NewField(int64_t width) {
  const Field field{scan_.record_size, width};
  scan_.record_size += RoundUpToGranule(width);
  return field;
}

Field CellCompiler::Copy(Field from, int64_t width) {
  const Field to = NewField(width);
  scan_.steps.emplace_back(CopyStep{from, to});
  return to;
}

bool CellCompiler::RequireBatch(int64_t size) {
  if (size < Shape::kUnknown || !Compatible(scan_.batch, size)) return false;
  scan_.batch = MergeDims(scan_.batch, size);
  return true;
}

std::optional<Field> CellCompiler::DefineState(Edge edge, Source initial) {
  const TensorType& type = graph_.type(edge);
  if (type.dtype != DType::kFloat32 || WidthOf(type) == 0) return std::nullopt;
  const Field field = fields_[KeyOf(edge)] = NewField(WidthOf(type));
  scan_.settings.push_back({std::move(initial), field});
  states_end_ = scan_.record_size;
  return field;
}

bool CellCompiler::DefineItem(Edge edge, Source sequence, int64_t width) {
  items_[KeyOf(edge)] = {std::move(sequence), width};
  return width > 0 && width <= kWidest;
}

std::optional<Field> CellCompiler::BatchField(Edge edge) {
  if (const auto found = fields_.find(KeyOf(edge)); found != fields_.end()) return found->second;
  const auto item = items_.find(KeyOf(edge));
  if (item == items_.end()) return std::nullopt;
  const Field field = fields_[KeyOf(edge)] = NewField(item->second.width);
  scan_.feeds.push_back({item->second.sequence, field.width, std::nullopt, field});
  return field;
}

std::optional<Field> CellCompiler::OperandField(Edge edge, int64_t width) {
  std::optional<Field> field = BatchField(edge);
  if (!field) {
    const Shape& shape = graph_.type(edge).shape;
    const auto invariant = invariants_.find(KeyOf(edge));
    const Tensor* constant = graph_.constant(edge);
    if (constant == nullptr && invariant == invariants_.end()) return std::nullopt;
    // The width is checked again when the value is known.
    field = NewField(shape.rank() == 0 || (shape.rank() > 0 && shape.back() == 1) ? 1 : width);
    scan_.settings.push_back(
        {constant != nullptr ? Source{.constant = *constant} : invariant->second, *field, true});
  }
  if (field->width == width) return field;
  return field->width == 1 ? std::optional(Copy(*field, width)) : std::nullopt;
}

bool CellCompiler::Carry(Edge next, Field state) {
  std::optional<Field> field = BatchField(next);
  if (!field || field->width != state.width) return false;
  // Another carry could overwrite a state before this one read it.
  if (field->offset < states_end_) field = Copy(*field, state.width);
  scan_.carries.push_back({*field, state});
  return true;
}

bool CellCompiler::Compile() {
  // A record holds only float32 numbers, to which other dtypes were converted.
  const auto takes = [&](const Node& node) {
    constexpr DTypeSet kAsTheyAre = DType::kFloat32 | DType::kBool;
    if (VectorProgram::LaneBytesFor(graph_, node) != sizeof(float)) return false;
    return node.op == OpId::kCast ? node.outputs[0].dtype == DType::kFloat32
                                  : kAsTheyAre.contains(graph_.type(node.inputs.back()).dtype);
  };
  const auto joins = [](const Node& a, const Node& b) {
    return WidthOf(a.outputs[0]) == WidthOf(b.outputs[0]);
  };
  const std::vector<std::vector<int>> groups = FindGroups(uses_, {takes, joins, VectorProgram::kMaxNodes});
  auto group = groups.begin();
  for (int id = graph_.arg_count; id < std::ssize(graph_.nodes); ++id) {
    const Node& node = graph_.nodes[id];
    if (node.op == OpId::kConst) continue;
    // Splitting may leave a part with no columns, which nothing reads.
    for (int index = 0; index < std::ssize(node.outputs); ++index) {
      if (WidthOf(node.outputs[index]) == 0 && (node.op != OpId::kSplit || !uses_.users({id, index}).empty()))
        return false;
    }
    if (!takes(node)) {
      if (!CompileNode(id)) return false;
    } else if (group != groups.end() && group->back() == id && !CompileGroup(*group++)) {
      return false;
    }
  }
  return true;
}

bool CellCompiler::CompileGroup(std::span<const int> nodes) {
  const auto is_batched = [&](Edge edge) {
    return IsBatched(edge) || std::binary_search(nodes.begin(), nodes.end(), edge.node);
  };
  for (int id : nodes) {
    if (std::none_of(graph_.nodes[id].inputs.begin(), graph_.nodes[id].inputs.end(), is_batched))
      return false;
  }
  const std::vector<Edge> outputs = uses_.OutputsOf(nodes);
  ProgramStep step{VectorProgram(graph_, nodes, outputs), {}, WidthOf(graph_.type({nodes.back(), 0}))};
  for (Edge input : step.program.inputs()) {
    const std::optional<Field> field = OperandField(input, step.width);
    if (!field) return false;
    step.offsets.push_back(field->offset);
  }
  for (Edge output : outputs) step.offsets.push_back((fields_[KeyOf(output)] = NewField(step.width)).offset);
  scan_.steps.emplace_back(std::move(step));
  return true;
}

bool CellCompiler::CompileNode(int id) {
  const Node& node = graph_.nodes[id];
  if (node.op == OpId::kMatMul) return CompileProduct(id);
  if (node.op == OpId::kConcat) return CompileConcat(id);
  const std::optional<Field> first = node.inputs.empty() ? std::nullopt : BatchField(node.inputs[0]);
  if (!first) return false;
  if (node.op == OpId::kSplit) return CompileSplit(id, *first);
  if (node.op == OpId::kSlice) return CompileSlice(id, *first);
  if (node.op == OpId::kTile || node.op == OpId::kBroadcastTo) return CompileRepeat(id, *first);
  if (node.op != OpId::kEnsureShape || WidthOf(node.outputs[0]) != first->width) return false;
  fields_[KeyOf({id, 0})] = *first;
  return RequireBatch(node.outputs[0].shape[0]);
}

bool CellCompiler::CompileProduct(int id) {
  const Node& node = graph_.nodes[id];
  const Tensor* weights = graph_.constant(node.inputs[1]);
  if (weights == nullptr || weights->dtype() != DType::kFloat32 || weights->rank() != 2 ||
      node.As<op::MatMul>()->transpose_a) {
    return false;
  }
  auto right = dense::Matrix::RowMajor(weights->data<float>(), weights->dim(0), weights->dim(1));
  const bool transposed = node.As<op::MatMul>()->transpose_b;
  if (transposed) right = right.Transposed();
  const auto item = items_.find(KeyOf(node.inputs[0]));
  const std::optional<Field> left =
      item != items_.end() ? Field{0, item->second.width} : BatchField(node.inputs[0]);
  if (!left || left->width != right.rows) return false;
  const size_t factor = scan_.factors.size();
  scan_.factors.push_back({right, {cache_, *weights, {}, transposed ? "transposed scan" : "scan"}});
  const Field product = fields_[KeyOf({id, 0})] = NewField(right.columns);
  if (item != items_.end()) {
    scan_.feeds.push_back({item->second.sequence, left->width, factor, product});
  } else {
    scan_.steps.emplace_back(ProductStep{*left, factor, product});
  }
  return true;
}

// The parts of a field are fields too, and cost nothing.
bool CellCompiler::CompileSplit(int id, Field whole) {
  const Node& node = graph_.nodes[id];
  if (!IsLastAxis(node) || (node.inputs.size() > 1 && graph_.constant(node.inputs[1]) == nullptr))
    return false;
  int64_t start = 0;
  for (int index = 0; index < std::ssize(node.outputs); ++index) {
    const int64_t width = WidthOf(node.outputs[index]);
    fields_[KeyOf({id, index})] = {whole.offset + start, width};
    start += width;
  }
  return start == whole.width;
}

bool CellCompiler::CompileSlice(int id, Field whole) {
  const Node& node = graph_.nodes[id];
  const std::optional<Dims> begin = PairOf(graph_, node.inputs[1]);
  const std::optional<Dims> size = PairOf(graph_, node.inputs[2]);
  const int64_t width = WidthOf(node.outputs[0]);
  if (!begin || !size || (*begin)[0] != 0 || (*begin)[1] < 0 || (*begin)[1] > whole.width - width)
    return false;
  fields_[KeyOf({id, 0})] = {whole.offset + (*begin)[1], width};
  return RequireBatch((*size)[0]);
}

bool CellCompiler::CompileConcat(int id) {
  const Node& node = graph_.nodes[id];
  if (!IsLastAxis(node)) return false;
  const Field whole = NewField(WidthOf(node.outputs[0]));
  int64_t start = 0;
  for (Edge input : node.inputs) {
    const std::optional<Field> part = BatchField(input);
    if (!part) return false;
    scan_.steps.emplace_back(CopyStep{*part, {whole.offset + start, part->width}});
    start += part->width;
  }
  fields_[KeyOf({id, 0})] = whole;
  return start == whole.width;
}

bool CellCompiler::CompileRepeat(int id, Field single) {
  const Node& node = graph_.nodes[id];
  const std::optional<Dims> sizes = PairOf(graph_, node.inputs[1]);
  if (!sizes || single.width != 1) return false;
  fields_[KeyOf({id, 0})] = Copy(single, WidthOf(node.outputs[0]));
  return node.op == OpId::kTile ? (*sizes)[0] == 1 : RequireBatch((*sizes)[0]);
}

}  // namespace runnel::cpu::recurrent
