#pragma once

// What the fuzzers share. A parser may succeed or throw hem::Error; anything else is a finding.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <hem/error.hpp>

#include "io/src/archive.hpp"

namespace fuzz {

// A file in memory that holds these bytes until the next call.
std::filesystem::path as_file(const std::uint8_t* data, std::size_t size);

// Aborts if an array reaches outside its storage.
void check(const hem::detail::Array& array);
void check(const hem::detail::io::Archive& archive);

}  // namespace fuzz
