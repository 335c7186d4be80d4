// Walks a module's regions and calls, and builds each operation.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/stablehlo/import.h"
#include "frontends/stablehlo/site.h"

namespace runnel::stablehlo {

// lax.scan is a loop that slices its inputs at a counter, and updates slices of its outputs. Here those
// become lists of rows, so that it is recognised as a recurrent layer, and has a gradient that takes linear
// time.
struct Rows {
  Value forward, backward;  // For a loop-invariant array: its rows, in both orders.
  Value written;            // For a result: the rows so far. The Item's array then has only its type.
  bool is_written_backward = false;
};

// One of a module's values. A token is a bool scalar.
struct Item {
  Array array;
  std::shared_ptr<const std::vector<Item>> members;  // Of a tuple, which has no array.
  Rows rows;
};

using Items = std::vector<Item>;

// The values of one run through a region.
struct Frame {
  const Item& at(int value) const;

  const Frame* outer = nullptr;
  HashMap<int, Item> items;
};

// Whether the importer itself builds such operations, without a Rule.
bool IsStructural(std::string_view operation);

// Methods throw.
class Importer {
 public:
  Importer(Builder& builder, const Module& module, const CallOptions& options, int64_t& operation_count,
           int depth)
      : builder_(builder),
        module_(module),
        options_(options),
        operation_count_(operation_count),
        depth_(depth) {}

  Items LowerRegion(const Region& region, const Items& args, const Frame* outer = nullptr);

 private:
  // A loop's counter, which goes from 0 up to a limit.
  struct Counter {
    Value value;
    Size limit;
  };
  struct LoopIndex {
    Value counter;
    bool is_backward;
  };
  struct CountedLoop {
    size_t counter;  // Among the loop's values.
    Size limit;
  };

  // importer.cc
  Items Lower(const Operation& operation, const Operation* next, const Frame& frame);
  Items LowerUnchecked(const Operation& operation, const Operation* next, Items operands, const Frame& frame);
  Items LowerBranches(const Operation& operation, const Items& operands, const Frame& frame);
  ScalarFunction Trace(const Region& region, const Frame& frame);

  // loops.cc
  Items LowerWhile(const Operation& loop, Items values, const Frame& frame);
  std::optional<CountedLoop> FindCounter(const Operation& loop, const Items& initial, const Frame& frame);
  std::optional<Item> Hoist(const Region& region, int value, const Frame& invariants, int depth);
  std::optional<LoopIndex> AsLoopIndex(Size index, const Size& length) const;
  std::optional<Array> ReadRow(const Site& site, const Rows& rows) const;
  Item WriteRow(const Site& site, Item stacked) const;

  Builder& builder_;
  const Module& module_;
  const CallOptions& options_;
  int64_t& operation_count_;
  int depth_;
  std::string scope_;  // Of the calls that lead here.
  std::vector<Counter> counters_;
};

// Tuples have none, and so these throw for them.
const Array& ArrayOf(const Item& item);
Values DenseValues(const Items& items);

}  // namespace runnel::stablehlo
