// The ops on lookup tables, in their reference and resource versions alike.
#include "ops/state/table_ops.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_split.h"
#include "core/object.h"
#include "ops/state/register.h"
#include "ops/state/table.h"
#include "ops/text/numbers.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

void ReadDenseSpec(const AttrReader& node, Inputs reserved, Table::Spec& spec) {
  spec.empty_key = reserved[0];
  spec.key_shape = spec.empty_key.shape();
  Require(spec.key_shape.rank() <= 1 && spec.empty_key.size() > 0,
          "the empty key must be a scalar or a vector with elements, but has shape ", spec.key_shape);
  if (reserved.size() > 1) {
    spec.deleted_key = reserved[1];
    Require(spec.deleted_key.shape() == spec.key_shape && !Identical(spec.deleted_key, spec.empty_key),
            "the empty and deleted keys must differ and have one shape");
  }
  for (const Tensor& key : reserved) Require(key.dtype() == spec.key_dtype, "a key cannot be ", key.dtype());
  spec.least_buckets = node.Int("initial_num_buckets");
  Require(spec.least_buckets >= 4 && std::has_single_bit(static_cast<uint64_t>(spec.least_buckets)),
          "initial_num_buckets must be a power of two from 4 on, but is ", spec.least_buckets);
  spec.max_load = node.Float("max_load_factor");
  Require(spec.max_load > 0 && spec.max_load < 1, "max_load_factor must lie in (0, 1), but is ",
          spec.max_load);
}

// A table that only its handle keeps alive, made anew by each run. Its attributes are those of TensorFlow's
// op "source_op", and a dense table's reserved keys are the attribute "reserved".
struct NewTable {
  Table::Spec spec;

  static NewTable Parse(NodeSpec& node) {
    node.Output(DType::kResource);
    return {ReadSpec(node, node.String("source_op"), std::string(node.name()),
                     node.Get<std::vector<Tensor>>("reserved"))};
  }
  static absl::StatusOr<Shape> Infer() { return Shape{}; }
  absl::Status Run(Context& /*context*/, Tensor& handle) const {
    *handle.mutable_data<Handle>() = std::make_shared<Table>(spec);
    return absl::OkStatus();
  }
};

struct Find {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<Shape> Infer(const Operand& handle, const Shape& keys, const Shape& /*defaults*/) {
    if (handle.value == nullptr) return Shape::UnknownRank();
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(*handle.value));
    return table->ValuesShape(keys);
  }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& keys, const Tensor& defaults,
                          Tensor& values) {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    ASSIGN_OR_RETURN(values, table->Find(context, keys, defaults));
    return absl::OkStatus();
  }
};

struct Size {
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& size) {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    *size.mutable_data<int64_t>() = table->size();
    return absl::OkStatus();
  }
};

struct Insert {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& keys, const Tensor& values) {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    return table->Insert(context, keys, values);
  }
};

struct Remove {
  static absl::Status Run(Context& /*context*/, const Tensor& handle, const Tensor& keys) {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    return table->Remove(keys);
  }
};

struct Import {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& keys, const Tensor& values) {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    return table->Import(context, keys, values);
  }
};

struct Export {
  DType key_dtype;
  DType value_dtype;

  static Export Parse(NodeSpec& node) { return {node.Type("Tkeys"), node.Type("Tvalues")}; }
  absl::Status Run(Context& context, const Tensor& handle, Tensor& keys, Tensor& values) const {
    ASSIGN_OR_RETURN(const TablePointer table, ObjectOf<Table>(handle));
    const Table::Spec& spec = table->spec();
    if (spec.key_dtype != key_dtype || spec.value_dtype != value_dtype) {
      return Invalid("table ", spec.name, " maps ", spec.key_dtype, " to ", spec.value_dtype, ", not ",
                     key_dtype, " to ", value_dtype);
    }
    return table->Export(context, keys, values);
  }
};

absl::StatusOr<TablePointer> StaticTable(const Tensor& handle) {
  ASSIGN_OR_RETURN(TablePointer table, ObjectOf<Table>(handle));
  if (table->spec().form == Table::Form::kStatic) return table;
  return Invalid("table ", table->spec().name, " is mutable, and takes no initializer");
}

struct Initialize {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& keys, const Tensor& values) {
    ASSIGN_OR_RETURN(const TablePointer table, StaticTable(handle));
    RETURN_IF_ERROR(WithRank(keys.shape(), 1, "keys").status());
    return table->Import(context, keys, values);
  }
};

// Each line gives a key and a value: one of its columns, the whole line, or its number.
struct InitializeFromTextFile {
  static constexpr int64_t kLineNumber = -1;
  static constexpr int64_t kWholeLine = -2;
  int64_t key_column;
  int64_t value_column;
  int64_t line_count;  // Negative for as many as there are.
  int64_t offset;      // Added to line numbers.
  char delimiter;

  static InitializeFromTextFile Parse(NodeSpec& node) {
    const std::string& delimiter = node.String("delimiter");
    Require(delimiter.size() == 1, "the delimiter must be one byte, not ", Quoted(delimiter));
    Require(std::min(node.Int("key_index"), node.Int("value_index")) >= kWholeLine,
            "key_index and value_index must be -2 or more");
    return {node.Int("key_index"), node.Int("value_index"), node.Int("vocab_size"), node.Int("offset"),
            delimiter[0]};
  }

  absl::Status ReadField(absl::string_view line, int64_t number, int64_t column, Tensor& out) const {
    if (column == kLineNumber) {
      if (out.dtype() != DType::kInt64) return Invalid("a line number is int64, not ", out.dtype());
      out.mutable_data<int64_t>()[number] = static_cast<int64_t>(static_cast<uint64_t>(number) + offset);
      return absl::OkStatus();
    }
    absl::string_view field = line;
    if (column != kWholeLine) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, delimiter);
      if (column >= std::ssize(fields)) return Invalid(Quoted(ToStd(line)), " has no column ", column);
      field = fields[column];
    }
    if (!ParseElement(ToStd(field), out, number))
      return Invalid(Quoted(ToStd(field)), " is not a valid ", out.dtype());
    if (out.dtype() == DType::kInt32) {  // TensorFlow adds the offset to these too, and to no others.
      auto& value = out.mutable_data<int32_t>()[number];
      value = static_cast<int32_t>(static_cast<uint64_t>(offset) + value);
    }
    return absl::OkStatus();
  }

  absl::Status Load(Context& context, std::string text, Table& table) const {
    std::erase(text, '\r');
    if (!text.empty() && text.back() != '\n') text += '\n';
    const int64_t lines = std::count(text.begin(), text.end(), '\n');
    if (lines < line_count)
      return Invalid("vocab_size is ", line_count, ", but there are only ", lines, " lines");
    const int64_t count = line_count < 0 ? lines : line_count;
    ASSIGN_OR_RETURN(Tensor keys, context.Allocate(table.spec().key_dtype, {count}));
    ASSIGN_OR_RETURN(Tensor values, context.Allocate(table.spec().value_dtype, {count}));
    absl::string_view rest = text;
    for (int64_t number = 0; number < count; ++number) {
      if (number % Table::kRowsPerPoll == 0) RETURN_IF_ERROR(context.CheckInterrupt());
      const absl::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(line.size() + 1);
      absl::Status status = line.empty() ? Invalid("it is empty") : ReadField(line, number, key_column, keys);
      if (status.ok()) status = ReadField(line, number, value_column, values);
      if (!status.ok()) return Within(Cat("line ", number + 1), status);
    }
    std::string().swap(text);  // Its memory is then free for the index.
    return table.Import(context, keys, values);
  }

  absl::Status Run(Context& context, const Tensor& handle, const Tensor& filename) const {
    ASSIGN_OR_RETURN(const TablePointer table, StaticTable(handle));
    ASSIGN_OR_RETURN(const std::string_view path, ScalarString(filename, "filename"));
    if (path.empty()) return Invalid("filename must not be empty");
    if (table->initialized()) return absl::OkStatus();
    ASSIGN_OR_RETURN(std::string text, ReadWithinBudget(context, std::string(path)));
    return Within(path, Load(context, std::move(text), *table));
  }
};

}  // namespace

Table::Spec ReadSpec(const AttrReader& node, std::string_view op, std::string name, Inputs reserved) {
  const bool is_mutable = op.find("Mutable") != std::string_view::npos;
  Table::Spec spec = {.name = std::move(name),
                      .form = !reserved.empty() ? Table::Form::kDense
                              : is_mutable      ? Table::Form::kMutable
                                                : Table::Form::kStatic,
                      .key_dtype = node.Type("key_dtype"),
                      .value_dtype = node.Type("value_dtype"),
                      .value_shape = is_mutable ? node.GetOr("value_shape", Shape{}) : Shape{}};
  Require((kIntegers | DType::kString).contains(spec.key_dtype), "a table's keys cannot be ", spec.key_dtype);
  Require(spec.value_shape.is_static() && spec.value_shape.rank() <= 1,
          "a table's values must be scalars or vectors of a known length, not ", spec.value_shape);
  if (!reserved.empty()) ReadDenseSpec(node, reserved, spec);
  return spec;
}

void RegisterTableOps(OpRegistry& ops) {
  constexpr OpTraits kReads = {.effect = Effect::kReads};
  constexpr OpTraits kWrites = {.effect = Effect::kWrites};
  ops.Private<NewTable>("NewTable", kReads);
  for (const std::string version : {"", "V2"}) {
    ops.Host<Find>("LookupTableFind" + version, traits::kRepeatableRead);
    ops.Host<Size>("LookupTableSize" + version, kReads);
    ops.Host<Export>("LookupTableExport" + version, kReads);
    ops.Host<Insert>("LookupTableInsert" + version, kWrites);
    ops.Host<Import>("LookupTableImport" + version, kWrites);
    ops.Host<Initialize>("InitializeTable" + version, kWrites);
    ops.Host<InitializeFromTextFile>("InitializeTableFromTextFile" + version, kWrites);
  }
  ops.Host<Remove>("LookupTableRemoveV2", kWrites);
}

}  // namespace runnel
