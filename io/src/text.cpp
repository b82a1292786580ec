#include "io/src/text.hpp"

#include <nlohmann/json.hpp>

#include "framework/src/check.hpp"

namespace hem::detail::io {

using Json = nlohmann::json;

std::ostream& operator<<(std::ostream& stream, Quoted quoted) {
  constexpr std::size_t longest = 200;
  const Json shown = std::string(quoted.text.substr(0, longest)) + (quoted.text.size() > longest ? "..." : "");
  return stream << shown.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool is_utf8(const std::string& text) try { return !Json(text).dump().empty(); } catch (const Json::type_error&) {
  return false;
}

std::string to_json(const std::map<std::string, std::string>& strings) { return Json(strings).dump(); }

std::map<std::string, std::string> strings_from_json(std::string_view json) {
  constexpr const char* problem = "the metadata is not a JSON object of strings";
  // Nesting is refused as it is met, before it can fill the memory.
  const auto require_flat = [&](int depth, Json::parse_event_t event, const Json& /*value*/) {
    require(depth <= 1 && event != Json::parse_event_t::array_start, problem);
    return true;
  };
  try {
    return Json::parse(json.begin(), json.end(), require_flat).get<std::map<std::string, std::string>>();
  } catch (const Json::exception&) {
    fail(problem);
  }
}

}  // namespace hem::detail::io
