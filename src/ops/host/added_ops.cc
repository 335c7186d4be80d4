#include "ops/host/added_ops.h"

#include <atomic>
#include <mutex>

namespace runnel {
namespace {

// A list that only grows at its head, so that the many readers take no lock.
struct Link {
  std::unique_ptr<const AddedOp> op;
  const Link* next;
};
std::atomic<const Link*> head{nullptr};

}  // namespace

bool AddOp(std::unique_ptr<const AddedOp> op) {
  static std::mutex writing;
  const std::lock_guard lock(writing);
  if (FindAddedOp(op->def.name) != nullptr) return false;
  head = new Link{std::move(op), head};
  return true;
}

const AddedOp* FindAddedOp(std::string_view name) {
  for (const Link* link = head; link != nullptr; link = link->next) {
    if (link->op->def.name == name) return link->op.get();
  }
  return nullptr;
}

std::vector<std::string> AddedOpNames() {
  std::vector<std::string> names;
  for (const Link* link = head; link != nullptr; link = link->next) names.push_back(link->op->def.name);
  return names;
}

}  // namespace runnel
