#pragma once

#include <filesystem>
#include <hem/state_dict.hpp>

namespace hem::detail::io {

// As `hem::save`, and `hem::load` refuses the file if it is damaged, whatever its format.
void save_with_checksum(const StateDict& state, const std::filesystem::path& path);

}  // namespace hem::detail::io
