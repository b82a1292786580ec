#pragma once

#include <map>
#include <set>

#include "framework/src/array.hpp"

namespace hem::detail {

// The memory that a CUDA graph reads and writes. The graph's kernels hold raw addresses, so none of that memory may go
// to anyone else while the graph lives. Blocks that the step frees stay in a pool of the graph's own, and the graph
// keeps a reference to every other storage that it touches.
//
// An input is a tensor that was there before the step. If the program replaces one, a replay would read the old one.
class GraphMemory {
 public:
  explicit GraphMemory(Device device) : device_(device) {}
  GraphMemory(const GraphMemory&) = delete;
  GraphMemory& operator=(const GraphMemory&) = delete;
  ~GraphMemory();

  // While the step runs.
  void* allocate(int64_t bytes);
  void deallocate(void* block, int64_t bytes);
  void add_storage(const std::shared_ptr<Storage>& storage);
  void add_handle(const std::shared_ptr<const Array>& handle, bool is_new);
  bool was_made_by_step(const Storage& storage) const;

  // Once, after the step.
  void finish();

  bool is_used() const { return !kept_.empty() || !made_.empty(); }
  bool has_lost_input() const;
  // Raises the version of each storage that a replay writes, so that the tape notices a stale saved tensor.
  void count_writes() const;

 private:
  struct KeptStorage {
    // All graphs share this one reference, so the storage's use count is 1 once the program has dropped it.
    std::shared_ptr<const std::shared_ptr<Storage>> reference;
    std::uint64_t version_before;
    bool is_input;
    bool is_written = false;
  };
  struct Handle {
    std::weak_ptr<Storage> storage;  // at the first use; Module::to puts another one inside the handle
    bool is_input;
    bool is_in_graph = false;  // a kernel has that storage; the step may also have asked for the shape only
  };

  void keep(const std::shared_ptr<Storage>& storage, bool is_input);

  Device device_;
  std::set<const void*> own_blocks_;           // all that the step allocated
  std::multimap<int64_t, void*> free_blocks_;  // the pool, by size
  std::set<std::weak_ptr<Storage>, std::owner_less<>> made_;
  std::map<const Storage*, KeptStorage> kept_;
  std::map<std::weak_ptr<const Array>, Handle, std::owner_less<>> handles_;
};

}  // namespace hem::detail
