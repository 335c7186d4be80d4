// A list that only grows at its head, so that its many readers take no lock.
#pragma once

#include <atomic>
#include <utility>

namespace runnel {

// Thread-safe. Items stay where they are until the list is destroyed.
template <class T>
class AppendOnlyList {
 public:
  AppendOnlyList() = default;
  AppendOnlyList(const AppendOnlyList&) = delete;
  AppendOnlyList& operator=(const AppendOnlyList&) = delete;
  ~AppendOnlyList() {
    for (Link* link = head_; link != nullptr;) delete std::exchange(link, link->next);
  }

  void Add(T item) {
    auto* link = new Link{std::move(item), head_};
    while (!head_.compare_exchange_weak(link->next, link)) {
    }
  }

  // The newest item that passes the test, or null.
  template <class Test>
  const T* Find(const Test& test) const {
    for (const Link* link = head_; link != nullptr; link = link->next) {
      if (test(link->item)) return &link->item;
    }
    return nullptr;
  }

 private:
  struct Link {
    T item;
    Link* next;
  };

  std::atomic<Link*> head_ = nullptr;
};

}  // namespace runnel
