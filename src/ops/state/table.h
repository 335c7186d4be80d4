#pragma once

#include <cstdint>
#include <shared_mutex>
#include <string>
#include <vector>

#include "core/row_index.h"
#include "ops/state/resources.h"

namespace runnel {

// Every one of TensorFlow's lookup tables. Thread-safe.
class Table : public Destructible {
 public:
  static constexpr std::string_view kKind = "a table";

  static constexpr int64_t kRowsPerPoll = 4096;  // Between looks at the deadline.

  enum class Form : uint8_t {
    kStatic,   // Filled once, and unusable until then.
    kMutable,  // Starts empty.
    kDense,    // The same, but keys may be vectors, two are reserved, and it is exported as buckets.
  };
  struct Spec {
    std::string name;
    Form form = Form::kStatic;
    DType key_dtype = DType::kInvalid;
    DType value_dtype = DType::kInvalid;
    Shape key_shape;
    Shape value_shape;
    // The rest is for the dense form.
    Tensor empty_key;
    Tensor deleted_key;
    int64_t least_buckets = 0;
    double max_load = 0;
  };

  // Many lookups of single strings in a table of ids, under one lock.
  class Vocabulary {
   public:
    static constexpr int64_t kAbsent = -1;
    int64_t IdOf(std::string_view word) const;

   private:
    friend class Table;
    explicit Vocabulary(const Table& table) : table_(&table), lock_(table.mutex_) {}

    const Table* table_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  explicit Table(Spec spec);

  std::string_view kind() const override { return kKind; }
  const Spec& spec() const { return spec_; }
  bool initialized() const;
  int64_t size() const;

  // The shape of the values for keys of that shape.
  absl::StatusOr<Shape> ValuesShape(const Shape& keys) const;
  // `defaults` is one value, or one for each key.
  absl::StatusOr<Tensor> Find(Context& context, const Tensor& keys, const Tensor& defaults) const;
  absl::StatusOr<Vocabulary> AsVocabulary() const;
  absl::Status Insert(Context& context, const Tensor& keys, const Tensor& values);
  absl::Status Remove(const Tensor& keys);
  // Replaces the contents with what Export gave. A static table that is filled already stays as it is.
  absl::Status Import(Context& context, const Tensor& keys, const Tensor& values);
  absl::Status Export(Context& context, Tensor& keys, Tensor& values) const;
  void Destroy() override;

 private:
  // Each key has a row in the two tensors, which have room to grow.
  struct Contents {
    RowIndex rows;
    Tensor keys;
    Tensor values;
  };

  size_t HashOf(const Tensor& keys, int64_t index) const;
  bool AreEqual(const Tensor& keys, int64_t index, const Tensor& others, int64_t other) const;
  bool IsReserved(const Tensor& keys, int64_t index) const;
  // Calls visit(index, hash) for each key, while the slots of the next ones are being fetched.
  absl::Status ForEachKey(const Context& context, const Tensor& keys, int64_t count, const RowIndex& rows,
                          FunctionRef<absl::Status(int64_t, size_t)> visit) const;
  absl::StatusOr<bool> Adopt(Context& context, const Tensor& keys, const Tensor& values, int64_t count,
                             Contents& contents) const;
  // How many keys the tensor holds, or why it holds none of this table's.
  absl::StatusOr<int64_t> CountKeys(const Tensor& keys) const;
  absl::Status CheckUsable(const Tensor& keys, int64_t count) const;
  absl::Status CheckMutable() const;
  absl::Status CheckValues(const Tensor& values, const Shape& expected) const;
  absl::Status Reserve(Context& context, int64_t count, Contents& contents) const;
  absl::Status Add(Context& context, const Tensor& keys, const Tensor& values, int64_t count,
                   Contents& contents) const;
  absl::Status ExportBuckets(Context& context, Tensor& keys, Tensor& values) const;

  const Spec spec_;
  const int64_t key_size_;  // These two are in elements.
  const int64_t value_size_;

  mutable std::shared_mutex mutex_;
  Contents contents_;
  bool initialized_;
  int64_t imported_count_ = 0;
};

}  // namespace runnel
