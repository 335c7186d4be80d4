// Feature crosses: in each row, every combination of one value from each column.
#include <algorithm>
#include <numeric>
#include <optional>

#include "ops/array/ragged/splits.h"
#include "ops/text/hashes.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

constexpr DTypeSet kCrossable = DType::kInt64 | DType::kString;

// The values of one feature, as a ragged matrix.
struct Column {
  Tensor values;
  Tensor splits;
  bool is_dense = false;

  int64_t rows() const { return splits.size() - 1; }
  int64_t start(int64_t row) const { return splits.data<int64_t>()[row]; }
  bool is_text() const { return values.dtype() == DType::kString; }
};

absl::StatusOr<Column> RaggedColumn(Context& context, const Tensor& values, const Tensor& splits) {
  RETURN_IF_ERROR(WithRank(values.shape(), 1, "the values of a ragged input").status());
  ASSIGN_OR_RETURN(const auto checked, CheckedSplits(context, {&splits, 1}, values.shape()));
  return Column{values, checked[0]};
}

absl::StatusOr<Column> DenseColumn(Context& context, const Tensor& values) {
  RETURN_IF_ERROR(WithRank(values.shape(), 2, "a dense input").status());
  ASSIGN_OR_RETURN(Tensor splits, context.Allocate(DType::kInt64, {values.dim(0) + 1}));
  for (int64_t row = 0; row < splits.size(); ++row) splits.mutable_data<int64_t>()[row] = row * values.dim(1);
  return Column{values, std::move(splits), true};
}

absl::StatusOr<Column> SparseColumn(Context& context, const Tensor& indices, const Tensor& values,
                                    const Tensor& shape) {
  if (values.rank() != 1 || indices.shape() != Shape{values.size(), 2} || shape.shape() != Shape{2}) {
    return Invalid("a sparse input must be a matrix, but its indices, values and shape have shapes ",
                   indices.shape(), ", ", values.shape(), " and ", shape.shape());
  }
  const int64_t rows = IntAt(shape, 0);
  if (rows < 0) return Invalid("a sparse input cannot have ", rows, " rows");
  ASSIGN_OR_RETURN(Tensor splits, context.Zeros(DType::kInt64, {AddDims(rows, 1)}));
  const std::span<int64_t> ends = splits.mutable_values<int64_t>().subspan(1);
  for (int64_t i = 0, previous = 0; i < values.size(); ++i) {
    const int64_t row = indices.data<int64_t>()[2 * i];
    if (row < std::exchange(previous, row) || row >= rows) {
      return Invalid("row ", row, " of a sparse input is out of order, or not in [0, ", rows, ")");
    }
    ++ends[row];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return Column{values, std::move(splits)};
}

// How the chosen values become one.
struct Combiner {
  bool hashes = false;
  std::string_view separator = "_X_";
  int64_t buckets = 0;                                  // 0 for as many as an int64 can number.
  std::optional<uint64_t> seed = {};                    // Without one, integers are hashed too.
  std::optional<std::array<uint64_t, 2>> sip_key = {};  // Chooses SipHash over FarmHash.

  uint64_t HashOf(const Column& column, int64_t index) const {
    const auto hash = [&](std::string_view bytes) {
      return sip_key ? SipHash(*sip_key, bytes) : Fingerprint64(bytes);
    };
    if (column.is_text()) return hash(column.values.data<std::string>()[index]);
    const int64_t* number = column.values.data<int64_t>() + index;
    if (seed || (column.is_dense && !sip_key)) return *number;
    // TensorFlow hashes only the lower half.
    return hash({reinterpret_cast<const char*>(number), sizeof(int32_t)});
  }

  absl::Status Combine(std::span<const Column> columns, std::span<const int64_t> chosen, TextBudget& budget,
                       Tensor& out, int64_t index) const {
    if (hashes) {
      std::optional<uint64_t> hash = seed;
      for (size_t i = 0; i < columns.size(); ++i) {
        const uint64_t next = HashOf(columns[i], chosen[i]);
        hash = hash ? JoinFingerprints(*hash, next) : next;
      }
      out.mutable_data<int64_t>()[index] = static_cast<int64_t>(*hash % (buckets > 0 ? buckets : INT64_MAX));
      return absl::OkStatus();
    }
    std::string& text = out.mutable_data<std::string>()[index];
    for (size_t i = 0; i < columns.size(); ++i) {
      if (i > 0) text += separator;
      const Tensor& values = columns[i].values;
      text += columns[i].is_text() ? values.data<std::string>()[chosen[i]]
                                   : std::to_string(IntAt(values, chosen[i]));
    }
    return budget.Take(std::ssize(text));
  }
};

// The crosses of each row, with the last column changing fastest.
absl::StatusOr<Column> Cross(Context& context, std::span<const Column> columns, const Combiner& combiner) {
  const int64_t rows = columns.empty() ? 0 : columns[0].rows();
  for (const Column& column : columns) {
    if (column.rows() != rows) return Invalid("the inputs have ", rows, " and ", column.rows(), " rows");
  }
  Column crosses;
  ASSIGN_OR_RETURN(crosses.splits, context.Zeros(DType::kInt64, {rows + 1}));
  for (int64_t row = 0; row < rows; ++row) {
    int64_t count = 1;
    for (const Column& column : columns)
      count = MultiplyDims(count, column.start(row + 1) - column.start(row));
    crosses.splits.mutable_data<int64_t>()[row + 1] = AddDims(crosses.start(row), count);
  }
  ASSIGN_OR_RETURN(crosses.values,
                   context.Allocate(combiner.hashes ? DType::kInt64 : DType::kString, {crosses.start(rows)}));
  TextBudget budget(context);
  Dims chosen(columns.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < columns.size(); ++i) chosen[i] = columns[i].start(row);
    for (int64_t index = crosses.start(row); index < crosses.start(row + 1); ++index) {
      RETURN_IF_ERROR(combiner.Combine(columns, chosen, budget, crosses.values, index));
      for (size_t i = columns.size(); i-- > 0 && ++chosen[i] == columns[i].start(row + 1);) {
        chosen[i] = columns[i].start(row);
      }
    }
  }
  return crosses;
}

int CountOf(const NodeSpec& node, std::string_view types_attr, DTypeSet allowed = kCrossable) {
  const auto& dtypes = node.Get<std::vector<DType>>(types_attr);
  for (const DType dtype : dtypes) {
    Require(allowed.contains(dtype), types_attr, " must be ", allowed.ToString(), ", not ", dtype);
  }
  return static_cast<int>(dtypes.size());
}

Combiner SeededCombiner(const NodeSpec& node, std::string_view out_type_attr) {
  const bool hashes = node.Bool("hashed_output");
  const DType dtype = node.Type(out_type_attr);
  Require(dtype == (hashes ? DType::kInt64 : DType::kString), "crosses that are ", hashes ? "" : "not ",
          "hashed cannot be ", dtype);
  return {.hashes = hashes, .buckets = node.Int("num_buckets"), .seed = node.Int("hash_key")};
}

// SparseCross has its settings in attributes; SparseCrossV2 and SparseCrossHashed in their last inputs.
struct SparseCross {
  static constexpr bool kMakesOwnOutputs = true;
  int sparse_count;
  int dense_count;
  Combiner fixed;

  static SparseCross Parse(NodeSpec& node) {
    const int sparse_count = CountOf(node, "sparse_types");
    Require(node.Int("N") == sparse_count, "there are ", node.Int("N"), " sparse inputs, but values for ",
            sparse_count);
    return {sparse_count, CountOf(node, "dense_types"),
            node.op() == "SparseCross" ? SeededCombiner(node, "out_type")
                                       : Combiner{.hashes = node.op() == "SparseCrossHashed"}};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(Operands /*inputs*/) {
    return std::vector<Shape>{{Shape::kUnknown, 2}, {Shape::kUnknown}, {2}};
  }

  absl::StatusOr<Combiner> CombinerFor(Inputs settings) const {
    Combiner combiner = fixed;
    if (settings.empty()) return combiner;
    if (!combiner.hashes) {
      ASSIGN_OR_RETURN(combiner.separator, ScalarString(settings[0], "sep"));
      return combiner;
    }
    ASSIGN_OR_RETURN(combiner.buckets, ScalarInt(settings[0], "num_buckets"));
    ASSIGN_OR_RETURN(const int64_t strong, ScalarInt(settings[1], "strong_hash"));
    const Tensor& salt = settings[2];
    if (salt.size() != 2) return Invalid("salt must hold two numbers, but has shape ", salt.shape());
    if (strong != 0)
      combiner.sip_key = {static_cast<uint64_t>(IntAt(salt, 0)), static_cast<uint64_t>(IntAt(salt, 1))};
    return combiner;
  }

  absl::Status Run(Context& context, Inputs inputs, Tensor& indices, Tensor& values, Tensor& shape) const {
    std::vector<Column> columns(sparse_count + dense_count);
    const Inputs rest = inputs.subspan(3 * size_t(sparse_count));
    for (int i = 0; i < sparse_count; ++i) {
      ASSIGN_OR_RETURN(columns[i], SparseColumn(context, inputs[i], inputs[sparse_count + i],
                                                inputs[2 * sparse_count + i]));
    }
    for (int i = 0; i < dense_count; ++i) {
      ASSIGN_OR_RETURN(columns[sparse_count + i], DenseColumn(context, rest[i]));
    }
    ASSIGN_OR_RETURN(const Combiner combiner, CombinerFor(rest.subspan(dense_count)));
    ASSIGN_OR_RETURN(const Column crosses, Cross(context, columns, combiner));
    values = crosses.values;
    ASSIGN_OR_RETURN(indices, context.Allocate(DType::kInt64, {values.size(), 2}));
    const int64_t longest =
        FillSparseIndices(crosses.splits.values<int64_t>(), indices.mutable_data<int64_t>());
    shape = IntVector(DType::kInt64, std::array{crosses.rows(), longest});
    return absl::OkStatus();
  }
};

struct RaggedCross {
  static constexpr bool kMakesOwnOutputs = true;
  std::string order;  // A letter for each column: R for ragged, S for sparse, D for dense.
  int ragged_count;
  int sparse_count;
  DType splits_dtype;
  Combiner combiner;

  static RaggedCross Parse(NodeSpec& node) {
    const std::string& order = node.String("input_order");
    const int ragged = CountOf(node, "ragged_values_types");
    const int sparse = CountOf(node, "sparse_values_types");
    const int dense = CountOf(node, "dense_types");
    Require(CountOf(node, "ragged_splits_types", kIndices) == ragged && node.Int("Nsparse") == sparse,
            "each ragged and sparse input needs all its parts");
    const std::string letters = std::string(ragged, 'R') + std::string(sparse, 'S') + std::string(dense, 'D');
    Require(std::is_permutation(order.begin(), order.end(), letters.begin(), letters.end()), "input_order ",
            Quoted(order), " does not fit the inputs, which are ", letters);
    const DType splits = node.Type("out_row_splits_type");
    Require(kIndices.contains(splits), "row splits must be int32 or int64, not ", splits);
    return {order, ragged, sparse, splits, SeededCombiner(node, "out_values_type")};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(Operands /*inputs*/) {
    return std::vector<Shape>(2, Shape::OfRank(1));
  }
  absl::Status Run(Context& context, Inputs inputs, Tensor& values, Tensor& splits) const {
    int ragged = 0;
    int sparse = 2 * ragged_count;
    int dense = sparse + 3 * sparse_count;
    std::vector<Column> columns;
    for (const char letter : order) {
      Column& column = columns.emplace_back();
      if (letter == 'R') {
        ASSIGN_OR_RETURN(column, RaggedColumn(context, inputs[ragged], inputs[ragged + ragged_count]));
        ++ragged;
      } else if (letter == 'S') {
        ASSIGN_OR_RETURN(column, SparseColumn(context, inputs[sparse], inputs[sparse + sparse_count],
                                              inputs[sparse + 2 * sparse_count]));
        ++sparse;
      } else {
        ASSIGN_OR_RETURN(column, DenseColumn(context, inputs[dense++]));
      }
    }
    ASSIGN_OR_RETURN(Column crosses, Cross(context, columns, combiner));
    values = std::move(crosses.values);
    ASSIGN_OR_RETURN(splits, NarrowSplits(context, std::move(crosses.splits), splits_dtype));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterCrossOps(OpRegistry& ops) {
  for (const char* name : {"SparseCross", "SparseCrossV2", "SparseCrossHashed"}) ops.Host<SparseCross>(name);
  ops.Host<RaggedCross>("RaggedCross");
}

}  // namespace runnel
