#pragma once

#include <filesystem>
#include <optional>

namespace hem::detail {

// The CPUs' worth of time that this process's control groups allow, rounded up. `root` stands for "/" in tests.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace hem::detail
