#pragma once

#include <functional>
#include <hem/generator.hpp>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "framework/src/array.hpp"
#include "framework/src/kernels/sequence.hpp"

namespace hem::detail {

// A GPU's work for one step, as a graph, with all that must hold for a replay to equal a call: the memory that it
// touches, its places in the random streams, and what it assumed of the host or did to it.
class Recording {
 public:
  // The one that this thread is making, if any.
  static Recording* active();

  explicit Recording(Device device) : device_(device) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  // Runs the step's host code and then its graph. If the step throws, what it had queued still runs, as in a plain
  // call.
  void record(const std::function<void()>& step);
  bool is_repeatable() const { return repeatable_; }
  void replay();

  // The rest is for code that runs inside the step.
  Device device() const { return device_; }
  // Blocks that the step frees stay in a pool of the graph's own, since each replay writes to them.
  void* allocate(int64_t bytes);
  void deallocate(void* block, int64_t bytes);
  void touch(const std::shared_ptr<Storage>& storage);
  // A tensor's handle. One that was there before the step must outlive its replays, or it was assigned to.
  void watch(std::weak_ptr<void> handle, bool is_new) { handles_.try_emplace(std::move(handle), is_new); }
  // Makes a draw of `count` elements start from a place that each replay sets afresh.
  void draw(Sequence& sequence, const Generator& generator, int64_t count);
  // Lasting state that the step has only now set up, which a replay would set up again, needs another recording.
  void keep_state(const Array& state);

  bool is_first_mention(const void* subject) { return subjects_.insert(subject).second; }
  // The check throws if a replay would be wrong.
  void before_replay(std::function<void()> check) { checks_.push_back(std::move(check)); }
  void after_replay(std::function<void()> effect) { effects_.push_back(std::move(effect)); }

 private:
  struct Held {
    std::uint64_t version;
    int replacements;
    bool is_input;  // it was there before the step
    bool is_written = false;
  };
  struct Draws {
    std::weak_ptr<Generator::State> generator;
    std::uint64_t seed;
    std::uint64_t offset;
    Array place;  // the seed and the offset, on the device
    std::uint64_t count = 0;
    bool is_local = false;  // to the step, so that each call draws the same
  };

  void hold(const std::shared_ptr<Storage>& storage, bool is_input);
  void finish();
  void launch();
  bool has_lost_input() const;

  Device device_;
  std::function<void()> graph_;
  std::multimap<int64_t, void*> pool_;
  std::set<const void*> own_blocks_;
  std::set<std::weak_ptr<Storage>, std::owner_less<>> made_;
  std::map<std::shared_ptr<Storage>, Held> held_;
  std::map<std::weak_ptr<void>, bool, std::owner_less<>> handles_;  // and whether the step made it
  std::vector<Draws> draws_;
  std::set<const void*> subjects_;
  std::vector<std::function<void()>> checks_;
  std::vector<std::function<void()>> effects_;
  bool repeatable_ = true;
};

// For what a replay could not repeat. `doing` reads like "reading a tensor back to the host".
void refuse_in_capture(std::string_view doing);

// The CUDA back end's part. Between the two calls, this thread's launches go into a graph instead of running.
void begin_graph(Device device);
std::function<void()> end_graph(Device device);

}  // namespace hem::detail
