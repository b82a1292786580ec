// The loader's threads: how long they last, and what they survive.

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <thread>

#include "tests/support/support.hpp"

using namespace hem;
using Numbers = std::vector<int64_t>;

namespace {

// The numbers from 0 to 5, one in each batch. `on_read` runs on the thread that makes the batch.
data::DataLoader counting(int64_t workers, const std::function<void(int64_t)>& on_read = [](int64_t) {}) {
  const data::Transform observe = [on_read](const data::Sample& sample, Generator&) {
    on_read(sample.target.item<int64_t>());
    return sample;
  };
  return {arange(6), arange(6), {.num_workers = workers, .transforms = {observe}}};
}

const Numbers all_six{0, 1, 2, 3, 4, 5};

Numbers rest_of(data::DataLoader::Iterator batch, const data::DataLoader& loader) {
  Numbers seen;
  for (; batch != loader.end(); ++batch) seen.push_back((*batch).targets.item<int64_t>());
  return seen;
}

Numbers epoch_of(data::DataLoader& loader) { return rest_of(loader.begin(), loader); }

// Whether `work` gives true in a forked child. The alarm ends a child that hangs.
bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// ThreadSanitizer does not let the child of a process with threads start any.
#if defined(__SANITIZE_THREAD__)
constexpr bool child_may_start_threads = false;
#elif defined(__has_feature)
constexpr bool child_may_start_threads = !__has_feature(thread_sanitizer);
#else
constexpr bool child_may_start_threads = true;
#endif

}  // namespace

TEST_CASE("the same workers serve every epoch, also after an exception and after a loop that was left early") {
  std::atomic<int> threads = 0;
  std::atomic<bool> fails = true;
  data::DataLoader loader = counting(2, [&](int64_t number) {
    static thread_local bool is_counted = false;
    if (!std::exchange(is_counted, true)) ++threads;
    if (fails && number >= 3) throw std::out_of_range("three or more");
  });
  CHECK_THROWS_AS(epoch_of(loader), std::out_of_range);
  fails = false;
  for (int round = 0; round < 3; ++round) {
    CHECK((*loader.begin()).targets.item<int64_t>() == 0);
    CHECK(epoch_of(loader) == all_six);
  }
  CHECK((threads == 1 || threads == 2));
}

TEST_CASE("a loader may be moved, copied or destroyed in the middle of a loop") {
  auto first = std::make_unique<data::DataLoader>(counting(2));
  auto batch = first->begin();
  static_cast<void>(*batch);
  data::DataLoader copy = *first;
  data::DataLoader moved = std::move(*first);
  CHECK_REFUSES(first->size(), "moved from");
  first.reset();

  CHECK((*++batch).targets.item<int64_t>() == 1);
  CHECK(moved.state_dict().at("batch").item<int64_t>() == 2);
  CHECK(copy.state_dict().at("batch").item<int64_t>() == 1);
  CHECK(epoch_of(copy) == all_six);
  CHECK(moved.epoch() == 1);
  moved = copy;
  CHECK(rest_of(++batch, copy) == Numbers{2, 3, 4, 5});
  CHECK(epoch_of(moved) == all_six);
}

TEST_CASE("a forked child can go on with a loader, or destroy it") {
  const pid_t parent = getpid();
  std::atomic<int> held = 0;
  std::atomic<bool> is_holding = true;
  std::optional<data::DataLoader> loader = counting(2, [&](int64_t number) {
    if (number == 0 || getpid() != parent) return;
    ++held;
    while (is_holding) std::this_thread::yield();
  });
  std::optional<data::DataLoader::Iterator> batch = loader->begin();
  static_cast<void>(**batch);
  while (held < 2) std::this_thread::yield();

  const auto destroy = [&] {
    batch.reset();
    loader.reset();
    return true;
  };
  const auto go_on = [&] { return rest_of(*batch, *loader) == all_six && epoch_of(*loader) == all_six && destroy(); };
  CHECK(holds_in_child(destroy));
  if (child_may_start_threads) CHECK(holds_in_child(go_on));
  is_holding = false;
  CHECK(rest_of(*batch, *loader) == all_six);

  // And between epochs, while the workers sleep.
  CHECK(holds_in_child(destroy));
  if (child_may_start_threads) CHECK(holds_in_child([&] { return epoch_of(*loader) == all_six && destroy(); }));
}

#ifdef __GLIBC__
TEST_CASE("a loader whose threads cannot start makes its batches itself") {
  struct ImpossibleStacks {
    ImpossibleStacks() {
      pthread_getattr_default_np(&attributes);
      pthread_attr_getstacksize(&attributes, &usual);
      set(std::size_t{1} << 60);
    }
    ~ImpossibleStacks() {
      set(usual);
      pthread_attr_destroy(&attributes);
    }
    void set(std::size_t bytes) {
      pthread_attr_setstacksize(&attributes, bytes);
      pthread_setattr_default_np(&attributes);
    }
    pthread_attr_t attributes{};
    std::size_t usual = 0;
  };
  std::atomic<int> read_here = 0;
  data::DataLoader loader = counting(3, [&, here = std::this_thread::get_id()](int64_t) {
    if (std::this_thread::get_id() == here) ++read_here;
  });
  const ImpossibleStacks impossible;
  CHECK(epoch_of(loader) == all_six);
  CHECK(read_here == 6);
}
#endif

TEST_CASE("every batch is made in the floating-point mode that the caller had when the loop began") {
  for (const int64_t workers : {0, 2}) {
    std::atomic<int> rounded_up = 0;
    data::DataLoader loader = counting(workers, [&](int64_t) {
      const volatile float tiny = 1e-20F;
      if (1 + tiny > 1) ++rounded_up;
    });
    epoch_of(loader);
    CHECK(rounded_up == 0);
    std::fesetround(FE_UPWARD);
    const auto batch = loader.begin();
    std::fesetround(FE_TONEAREST);
    rest_of(batch, loader);
    CHECK(rounded_up == 6);
    CHECK(std::fegetround() == FE_TONEAREST);
    epoch_of(loader);
    CHECK(rounded_up == 6);
  }
}

TEST_CASE("an order or a split that memory cannot hold is refused") {
  struct Endless : data::Dataset {
    int64_t size() const override { return int64_t{1} << 50; }
    data::Sample get(int64_t) const override { return {}; }
  };
  CHECK_REFUSES(data::DataLoader(Endless(), {.shuffle = true, .num_workers = 1}).begin(), "out of memory");
  CHECK_REFUSES(data::random_split(Endless(), {1}), "out of memory");
}
