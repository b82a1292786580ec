#include <fstream>
#include <thread>

#include "framework/src/cpu_quota.hpp"
#include "tests/support/support.hpp"

using namespace hem;

TEST_CASE("a container's quota is the tightest among its groups, rounded up") {
  const test::TemporaryFolder root;
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  const auto quota = [&] { return detail::cpu_quota(root.path()).value_or(-1); };
  CHECK(quota() == -1);

  SECTION("version 2") {
    write("proc/self/cgroup", "0::/pod/box");
    write("sys/fs/cgroup/pod/box/cpu.max", "max 100000");
    CHECK(quota() == -1);
    write("sys/fs/cgroup/cpu.max", "800000 100000");
    CHECK(quota() == 8);
    write("sys/fs/cgroup/pod/cpu.max", "250000 100000");
    CHECK(quota() == 3);
  }
  SECTION("version 1") {
    write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/box");
    write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
    CHECK(quota() == -1);
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
    CHECK(quota() == 1);
  }
  SECTION("version 1, with no link named cpu") {
    for (const std::string controllers : {"cpu,cpuacct", "cpuacct,cpu"}) {
      write("proc/self/cgroup", ("4:" + controllers + ":/docker/box").c_str());
      write("sys/fs/cgroup/cpu,cpuacct/docker/box/cpu.cfs_period_us", "100000");
      write("sys/fs/cgroup/cpu,cpuacct/docker/box/cpu.cfs_quota_us", "300000");
      CHECK(quota() == 3);
    }
  }
}

TEST_CASE("the profiler counts each op once, on its own thread and while it lives", "[device]") {
  const Tensor x = ones({2, 3}, test::on_device()).requires_grad_();
  exp(x);
  const Profiler profiler(test::device());
  {
    const ProfileScope scope("mine", x.shape());
    exp(exp(x)).backward(x);
  }
  std::thread([&] { sqrt(x); }).join();

  std::map<std::string, int64_t> calls;
  for (const ProfileRow& row : profiler.rows()) calls[row.op] = row.calls;
  CHECK(calls == std::map<std::string, int64_t>{
                     {"mine (2, 3)", 1}, {"exp (2, 3)", 2}, {"exp backward (2, 3)", 2}, {"mul (2, 3)", 2}});
  CHECK(test::printed(profiler).find("7  total") != std::string::npos);
}

TEST_CASE("tensors may outlive the thread that made them") {
  Tensor y;
  const Tensor x = ones({1, 1, 4}).requires_grad_();
  std::thread([&] { y = conv1d(x * 2, ones({1, 1, 3})).sum(); }).join();
  std::thread([&] { y.backward(); }).join();
  y = {};
  CHECK(test::holds(x.grad(), {2, 4, 4, 2}));
}
