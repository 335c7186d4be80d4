// A hash table of the rows that keys lie in. The keys stay where they are, so an entry takes 12 bytes.
#pragma once

#include <cstdint>

#include "core/status.h"
#include "runnel/extend/context.h"

namespace runnel {

// Callers give a key's hash, and a function that says whether a row has that key.
class RowIndex {
 public:
  static constexpr int64_t kAbsent = -1;

  // Makes room for that many rows in all, within the session's budget.
  absl::Status Reserve(const Context& context, int64_t rows);
  int64_t size() const { return size_; }

  // Starts fetching the memory that a search for that hash will need.
  void Prefetch(size_t hash) const { __builtin_prefetch(slots() + HomeOf(static_cast<uint32_t>(hash))); }

  template <class HasKey>
  int64_t Find(size_t hash, HasKey has_key) const {
    return size_ == 0 ? kAbsent : slots()[Search(hash, has_key)].row();
  }

  // The key's row, which is `row` if the key is new. There must be room.
  template <class HasKey>
  int64_t Insert(size_t hash, int64_t row, HasKey has_key) {
    Slot& slot = slots()[Search(hash, has_key)];
    if (slot.row() != kAbsent) return slot.row();
    slot = {static_cast<uint32_t>(hash), static_cast<uint32_t>(row + 1)};
    ++size_;
    return row;
  }

  // The row must be there, under that hash.
  void Erase(size_t hash, int64_t row);

 private:
  struct Slot {
    int64_t row() const { return int64_t{number} - 1; }

    uint32_t hash;
    uint32_t number;  // The row plus one, so that zeros are empty slots.
  };

  Slot* slots() const { return const_cast<Slot*>(storage_.data<Slot>()); }
  int64_t HomeOf(uint32_t hash) const { return static_cast<int64_t>(uint64_t{hash} * storage_.size() >> 32); }
  int64_t After(int64_t position) const { return position + 1 == storage_.size() ? 0 : position + 1; }

  // The key's slot, or the empty one where it would go.
  template <class HasKey>
  int64_t Search(size_t hash, HasKey has_key) const {
    for (int64_t position = HomeOf(static_cast<uint32_t>(hash));; position = After(position)) {
      const Slot slot = slots()[position];
      if (slot.row() == kAbsent || (slot.hash == static_cast<uint32_t>(hash) && has_key(slot.row())))
        return position;
    }
  }

  Tensor storage_;
  int64_t size_ = 0;
};

}  // namespace runnel
