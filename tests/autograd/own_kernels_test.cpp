// What a kernel of the user's own needs: hem's threads, and elements in a known order.

#include <mutex>
#include <numeric>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;

TEST_CASE("parallel_for covers its range once, in pieces no smaller than the grain") {
  const int before = get_num_threads();
  for (const int threads : {1, 2, 5}) {
    set_num_threads(threads);
    for (const int64_t grain : {0, 1, 7, 100, 5000}) {
      std::mutex mutex;
      std::map<int64_t, int64_t> ranges;
      parallel_for(-10, 1013, grain, [&](int64_t first, int64_t last) {
        const std::lock_guard lock(mutex);
        ranges[first] = last;
      });
      int64_t next = -10;
      for (const auto& [first, last] : ranges) {
        CHECK(first == std::exchange(next, last));
        CHECK(last - first >= std::min<int64_t>(grain, 1023));
      }
      CHECK(next == 1013);
      CHECK((ranges.size() > 1) == (threads > 1 && grain < 5000));
    }
  }
  const auto fail = [](int64_t, int64_t) { throw Error("from the body"); };
  CHECK_REFUSES(parallel_for(0, 100, 1, fail), "from the body");
  CHECK_NOTHROW(parallel_for(5, 5, 1, fail));
  CHECK_REFUSES(parallel_for(0, 1, -1, fail), "grain");
  set_num_threads(before);
}

TEST_CASE("elements come in the order asked for, and are copied only if they lie otherwise") {
  const Tensor x = arange(6.0).reshape({1, 2, 3});
  const Elements<float> moved = x.elements<float>(MemoryFormat::ChannelsLast);
  CHECK(std::vector(moved.begin(), moved.end()) == std::vector<float>{0, 3, 1, 4, 2, 5});
  const Elements<float> in_place = x.elements<float>();
  CHECK(in_place.data() == x.data<float>());
  CHECK_REFUSES(x.data<float>(MemoryFormat::ChannelsLast), "not channels-last");
  CHECK_REFUSES(x.elements<double>(), "float32");

  const Tensor made = empty_like(x, MemoryFormat::ChannelsLast);
  float* const first = made.mutable_data<float>(MemoryFormat::ChannelsLast);
  std::iota(first, first + 6, 0.0F);
  CHECK(holds(made, {0, 2, 4, 1, 3, 5}));
  CHECK(made.contiguous(MemoryFormat::ChannelsLast).is_same(made));
  CHECK(conv2d(ones({2, 4, 5, 5}), ones({3, 4, 3, 3})).is_contiguous(MemoryFormat::ChannelsLast));
}

TEST_CASE("the accessors of a temporary give values, so a range-for over one is safe") {
  static_assert(!std::is_reference_v<decltype(Ints{1, 2}.values())>);
  static_assert(!std::is_reference_v<decltype(StateDict().at(""))>);
  static_assert(!std::is_reference_v<decltype(nn::ReLU().path())>);
  std::vector<int64_t> amounts;
  for (const AxisPad& axis : nn::ZeroPad1d({1, 2}).padding().axes()) amounts = {axis.before, axis.after};
  CHECK(amounts == std::vector<int64_t>{1, 2});
}
