#pragma once

// Text on its way into a file or out of one. The JSON library checks and escapes it.

#include <map>
#include <ostream>
#include <string>
#include <string_view>

namespace hem::detail::io {

// Prints text from a file in quotes, cut short, with control characters escaped and what is not UTF-8 replaced.
struct Quoted {
  std::string_view text;
};
std::ostream& operator<<(std::ostream& stream, Quoted quoted);

bool is_utf8(const std::string& text);

// A JSON object of strings, which must be UTF-8.
std::string to_json(const std::map<std::string, std::string>& strings);
// Throws for anything else.
std::map<std::string, std::string> strings_from_json(std::string_view json);

}  // namespace hem::detail::io
