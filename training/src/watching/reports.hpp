#pragma once

// A log's metrics as a table and as a picture. Each call replaces the whole file.

#include "training/src/watching/series.hpp"

namespace hem::detail {

void save_table(const std::vector<Series>& metrics, const std::filesystem::path& path);
void save_curves(const std::vector<Series>& metrics, const std::filesystem::path& path);

}  // namespace hem::detail
