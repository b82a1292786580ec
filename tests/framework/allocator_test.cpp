#include "framework/src/allocator.hpp"

#include <random>
#include <span>

#include "tests/support/support.hpp"
#include "tests/support/threads.hpp"

using namespace hem;
using detail::PageHeap;

namespace {

constexpr int64_t megabyte = 1 << 20;

}  // namespace

TEST_CASE("freed pages split and join to serve other sizes") {
  PageHeap heap(64 * megabyte);
  auto* const whole = static_cast<std::byte*>(heap.take(3 * megabyte));
  heap.give_back(whole, 3 * megabyte);
  for (const int part : {0, 1, 2}) CHECK(heap.take(megabyte) == whole + part * megabyte);
  CHECK(heap.cached_bytes() == 0);
  for (const int part : {0, 2, 1}) heap.give_back(whole + part * megabyte, megabyte);
  CHECK(heap.take(4 * megabyte) == whole);
  CHECK(heap.take(int64_t{1} << 60) == nullptr);
  heap.give_back(whole, 4 * megabyte);
  CHECK(heap.cached_bytes() == 4 * megabyte);
  heap.clear();
  CHECK(heap.cached_bytes() == 0);
}

TEST_CASE("blocks of any sizes and lifetimes never overlap, and the heap keeps within its bounds") {
  const int64_t page = PageHeap::block_size(1);
  for (const int64_t limit : {megabyte, 1024 * megabyte}) {
    PageHeap heap(limit);
    std::mt19937 random;
    std::array<std::span<std::byte>, 12> blocks;
    int64_t used = 0;
    int64_t peak = 0;
    int damaged_pages = 0;
    for (int step = 0; step < 2000; ++step) {
      const std::size_t slot = random() % blocks.size();
      std::span<std::byte>& block = blocks[slot];
      const auto mark = static_cast<std::byte>(slot + 1);
      for (int64_t i = 0; i < std::ssize(block); i += page) damaged_pages += block[i] != mark ? 1 : 0;
      if (!block.empty()) heap.give_back(block.data(), std::ssize(block));
      used -= std::ssize(block);

      // Sizes that grow fit the holes worst.
      const int64_t size = page * std::uniform_int_distribution<int64_t>(1, 1 + step / 8)(random);
      block = std::span(static_cast<std::byte*>(heap.take(size)), size);
      for (int64_t i = 0; i < size; i += page) block[i] = mark;
      used += size;
      peak = std::max(peak, used);
      REQUIRE(heap.cached_bytes() <= std::min(limit, peak * 3 / 2 - used));
    }
    CHECK(damaged_pages == 0);
    for (const std::span<std::byte> block : blocks) heap.give_back(block.data(), std::ssize(block));
  }
}

TEST_CASE("a block cache reuses a size, and lets go of sizes that do not come again") {
  int held = 0;
  const auto acquire = [&](int64_t bytes) {
    ++held;
    return std::malloc(bytes);
  };
  const auto release = [&](void* block) {
    --held;
    std::free(block);
  };
  detail::BlockCache cache({acquire, release}, megabyte, 0);
  for (int i = 0; i < 3; ++i) cache.give_back(cache.take(4096), 4096);
  CHECK(held == 1);
  for (int64_t size = 4032; size > 0; size -= 64) cache.give_back(cache.take(size), size);
  CHECK(cache.cached_bytes() <= 8192);
  cache.clear();
  CHECK(held == 0);
}

TEST_CASE("empty_cache is safe while other threads compute", "[threads]") {
  const test::Threads threads(3);
  const Tensor x = ones({2, 16, 32, 32});
  const Tensor weight = ones({8, 16, 1, 3});
  const std::jthread emptier([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) empty_cache();
  });
  for (int i = 0; i < 10; ++i) REQUIRE(test::identical(conv2d(x, weight), full({2, 8, 32, 30}, 48.0)));
}
