#pragma once

// Helpers for names and text in files. None depends on the locale.

#include <algorithm>
#include <string>
#include <string_view>

#include "io/src/file.hpp"

namespace hem::detail {

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

// The first `count` bytes of a file, or all of a shorter one.
inline std::string first_bytes(const std::filesystem::path& path, int64_t count) {
  io::InputFile file(path);
  std::string bytes(std::min(count, file.size()), '\0');
  file.read(bytes.data(), 0, std::ssize(bytes));
  return bytes;
}

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

// In any letter case; `words` are in lower case.
inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, lower_case(word)) != words.end();
}

inline std::string_view trimmed(std::string_view text) {
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace hem::detail
