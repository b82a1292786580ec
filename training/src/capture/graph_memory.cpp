#include "training/src/capture/graph_memory.hpp"

#include <algorithm>
#include <mutex>

#include "framework/src/backend.hpp"

namespace hem::detail {
namespace {

using SharedReference = std::shared_ptr<const std::shared_ptr<Storage>>;

// The reference that other graphs already have to this storage, or else a new one.
SharedReference shared_reference(const std::shared_ptr<Storage>& storage) {
  // Never destroyed, since a captured step may have static lifetime.
  static auto& references = *new std::map<const Storage*, SharedReference::weak_type>;
  static auto& mutex = *new std::mutex;
  const auto release = [](const std::shared_ptr<Storage>* reference) {
    const std::unique_ptr<const std::shared_ptr<Storage>> owned(reference);
    const std::lock_guard lock(mutex);
    if (references[owned->get()].expired()) references.erase(owned->get());
  };
  const SharedReference fresh(new std::shared_ptr<Storage>(storage), release);
  const std::lock_guard lock(mutex);
  SharedReference::weak_type& known = references[storage.get()];
  if (SharedReference existing = known.lock()) return existing;
  known = fresh;
  return known.lock();
}

}  // namespace

GraphMemory::~GraphMemory() {
  for (const auto& [bytes, block] : free_blocks_) backend(device_).allocator().deallocate(block, bytes);
}

void* GraphMemory::allocate(int64_t bytes) {
  const auto found = free_blocks_.find(bytes);
  void* block =
      found != free_blocks_.end() ? free_blocks_.extract(found).mapped() : backend(device_).allocator().allocate(bytes);
  own_blocks_.insert(block);
  return block;
}

void GraphMemory::deallocate(void* block, int64_t bytes) {
  if (own_blocks_.contains(block)) {
    free_blocks_.emplace(bytes, block);
  } else {
    backend(device_).allocator().deallocate(block, bytes);
  }
}

bool GraphMemory::was_made_by_step(const Storage& storage) const {
  return !storage.external && own_blocks_.contains(storage.data);
}

void GraphMemory::add_storage(const std::shared_ptr<Storage>& storage) {
  if (was_made_by_step(*storage)) {
    made_.insert(storage);
  } else {
    keep(storage, /*is_input=*/true);
  }
}

void GraphMemory::add_handle(const std::shared_ptr<const Array>& handle, bool is_new) {
  handles_.try_emplace(handle, Handle{.storage = handle->storage, .is_input = !is_new});
}

void GraphMemory::keep(const std::shared_ptr<Storage>& storage, bool is_input) {
  if (kept_.contains(storage.get())) return;
  kept_.emplace(
      storage.get(),
      KeptStorage{.reference = shared_reference(storage), .version_before = storage->version, .is_input = is_input});
}

void GraphMemory::finish() {
  for (const std::weak_ptr<Storage>& made : made_) {
    if (const std::shared_ptr<Storage> survivor = made.lock()) keep(survivor, /*is_input=*/false);
  }
  for (auto& [storage, kept] : kept_) kept.is_written = !kept.is_input || storage->version != kept.version_before;
  std::erase_if(handles_, [](const auto& entry) { return !entry.second.is_input; });
  for (auto& [array, handle] : handles_) handle.is_in_graph = kept_.contains(handle.storage.lock().get());
}

bool GraphMemory::has_lost_input() const {
  const auto was_replaced = [](const auto& entry) {
    const std::shared_ptr<const Array> handle = entry.first.lock();
    return handle == nullptr || (entry.second.is_in_graph && handle->storage != entry.second.storage.lock());
  };
  // An optimizer's state has no handle. A buffer of the user's may be wrapped afresh in each step, and lives on.
  const auto was_dropped = [](const auto& entry) {
    const auto& [storage, kept] = entry;
    return kept.is_input && !storage->external && kept.reference->use_count() == 1;
  };
  return std::ranges::any_of(handles_, was_replaced) || std::ranges::any_of(kept_, was_dropped);
}

void GraphMemory::count_writes() const {
  for (const auto& [storage, kept] : kept_) (*kept.reference)->version += kept.is_written ? 1 : 0;
}

}  // namespace hem::detail
