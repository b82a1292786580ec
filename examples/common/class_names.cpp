#include "common/class_names.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace example {

std::string printable(const std::string& name) {
  using Json = nlohmann::json;
  auto text = Json::parse(Json(name).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 127; }, ' ');
  return text;
}

std::string csv_text(const std::string& name) {
  const bool is_formula =
      name.find_first_of("=+-@") == name.find_first_not_of(' ') && name.find_first_not_of(' ') != std::string::npos;
  std::string field = is_formula ? "\"'" : "\"";
  for (const char letter : name) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace example
