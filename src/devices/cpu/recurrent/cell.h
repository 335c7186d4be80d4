// Compiles the arithmetic of a Recurrence's cell into the steps of a scan.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "devices/cpu/claims.h"
#include "devices/cpu/recurrent/scan.h"
#include "devices/cpu/vector/groups.h"

namespace runnel::cpu::recurrent {

// Methods that give false or nothing have met something that a scan cannot do.
class CellCompiler {
 public:
  CellCompiler(const Graph& cell, dense::WeightCache& cache, Scan& scan)
      : uses_(cell), graph_(cell), cache_(cache), scan_(scan) {}

  // These three say where the values come from that the step starts with.
  std::optional<Field> DefineState(Edge edge, Source initial);
  void DefineInvariant(Edge edge, Source source) { invariants_[KeyOf(edge)] = std::move(source); }
  bool DefineItem(Edge edge, Source sequence, int64_t width);

  bool Compile();

  // Of a value that has a row for each of the batch's, which an invariant may not.
  std::optional<Field> BatchField(Edge edge);
  bool Carry(Edge next, Field state);
  // Notes what a shape in the graph says of the batch.
  bool RequireBatch(int64_t size);

 private:
  struct Item {
    Source sequence;
    int64_t width;
  };

  Field NewField(int64_t width);
  Field Copy(Field from, int64_t width);
  bool IsBatched(Edge edge) const { return fields_.contains(KeyOf(edge)) || items_.contains(KeyOf(edge)); }
  std::optional<Field> OperandField(Edge edge, int64_t width);

  bool CompileGroup(std::span<const int> nodes);
  bool CompileNode(int id);
  bool CompileProduct(int id);
  bool CompileSplit(int id, Field whole);
  bool CompileSlice(int id, Field whole);
  bool CompileConcat(int id);
  bool CompileRepeat(int id, Field single);

  const UseIndex uses_;
  const Graph& graph_;
  dense::WeightCache& cache_;
  Scan& scan_;
  std::map<int64_t, Field> fields_;
  std::map<int64_t, Source> invariants_;
  std::map<int64_t, Item> items_;
  int64_t states_end_ = 0;  // The states' fields come first.
};

}  // namespace runnel::cpu::recurrent
