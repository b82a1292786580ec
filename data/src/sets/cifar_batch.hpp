#pragma once

#include <filesystem>
#include <vector>

#include "data/src/sets/labelled.hpp"

namespace hem::detail {

// Whether the file's size is a whole number of CIFAR-10's or CIFAR-100's records.
bool has_cifar_size(int64_t bytes);
// Joins one or more binary batches. CIFAR-100 gives its fine labels. The names come from the meta file beside them.
LabelledImages read_cifar(const std::vector<std::filesystem::path>& batches);

}  // namespace hem::detail
