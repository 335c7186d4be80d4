// An iterator's state, to and from bytes. One method of each stage both saves and restores, so the two cannot
// disagree. Fields are those of the pipeline's stages as written, however they were fused or threaded.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/object.h"
#include "formats/byte_reader.h"
#include "formats/sealed_file.h"
#include "ops/data/iterator.h"

namespace runnel {
class Object;
class FunctionLibrary;
}  // namespace runnel

namespace runnel::data {

// Methods throw StatusError. A name is stored with its field, and a wrong one or a value out of range is
// DATA_LOSS.
class Archive {
 public:
  // Saves a pass over `root`, or restores one from `saved`.
  Archive(PullContext& pull, const Dataset& root, std::optional<Unsealed> saved = std::nullopt);

  bool restoring() const { return restoring_; }
  uint32_t version() const { return version_; }  // docs/datasets.md says what each has added.
  PullContext& pull() const { return pull_; }

  void Field(std::string_view name, int64_t& value, int64_t min, int64_t max);
  // A bool, an int64_t, a string, a status, a tensor, an Outcome, or vectors of them.
  template <class T>
  void Field(std::string_view name, T& value) {
    Name(name);
    Transfer(value);
  }
  // A vector or deque, each item of which `transfer` saves or restores.
  template <class Items, class Each>
  void List(std::string_view name, Items& items, const Each& transfer) {
    Name(name);
    TransferList(items, transfer);
  }
  template <class T, class Each>
  void Map(std::string_view name, std::map<int64_t, T>& items, const Each& transfer) {
    std::vector<int64_t> keys;
    for (const auto& item : items) keys.push_back(item.first);
    Field(name, keys);
    for (int64_t key : keys) transfer(items[key]);
  }
  // Saves whether there is something, or returns whether there was.
  bool Flag(std::string_view name, bool present) {
    Field(name, present);
    return present;
  }
  // An iterator over `dataset` that may be null.
  void Child(std::string_view name, IteratorPtr& iterator, const Dataset& dataset);

  // Adds a dataset that a function made to those whose state between passes is transferred.
  void Include(const Dataset& dataset);
  // Transfers that state, which has stopped changing by now, and returns all that was saved.
  std::string Finish();

  // Throws DATA_LOSS unless a restored state meets the condition.
  void Check(bool condition, std::string_view what) const;

 private:
  void Remember(const std::shared_ptr<Object>& object);
  void Name(std::string_view name);
  void Transfer(int64_t& value);
  void Transfer(bool& value);
  void Transfer(std::string& text);
  void Transfer(absl::Status& status);
  void Transfer(Outcome& outcome);
  void Transfer(std::vector<Element>& elements);
  void Transfer(Tensor& tensor);
  void Transfer(std::shared_ptr<Object>& object, DType dtype);
  void TransferDataset(std::shared_ptr<Object>& object);
  void TransferBytes(std::span<std::byte> bytes);
  // Each item takes a byte at least, which bounds what a false count can allocate.
  size_t TransferCount(size_t count);

  template <class T>
  void Transfer(std::vector<T>& items) {
    TransferList(items, [this](T& item) { Transfer(item); });
  }
  template <class Items, class Each>
  void TransferList(Items& items, const Each& transfer) {
    items.resize(TransferCount(items.size()));
    for (auto& item : items) transfer(item);
  }

  PullContext& pull_;
  const bool restoring_;
  const uint32_t version_;
  std::string written_;
  ByteReader reader_;
  int nesting_ = 0;
  std::vector<std::shared_ptr<const Dataset>> datasets_;
  // What the pipeline itself holds is saved as its place in these lists.
  std::vector<std::shared_ptr<Object>> known_objects_;
  std::map<const Object*, int64_t> object_numbers_;
  std::vector<std::shared_ptr<const FunctionLibrary>> libraries_;
};

}  // namespace runnel::data
