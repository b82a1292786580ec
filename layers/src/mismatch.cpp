#include "layers/src/mismatch.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "framework/src/check.hpp"

namespace hem::detail {
namespace {

constexpr std::size_t most_listed = 5;

// "", "a." and "a.b." for "a.b.c".
std::vector<std::string> prefixes_of(const std::string& key) {
  std::vector<std::string> prefixes{""};
  for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1))
    prefixes.push_back(key.substr(0, dot + 1));
  return prefixes;
}

struct Renaming {
  std::string from;
  std::string to;
  std::size_t mended = 0;  // unexpected keys that it turns into missing ones of the same shape
};

// Of equally good ones, that with the shortest new prefix, and then the first in the state.
Renaming best_renaming(const nn::LoadResult& keys, const StateDict& given, const StateDict& own) {
  const std::set<std::string> missing(keys.missing_keys.begin(), keys.missing_keys.end());
  Renaming best;
  // A prefix that most of the missing keys share is the middle one's too.
  for (const std::string& to : prefixes_of(keys.missing_keys[missing.size() / 2])) {
    std::map<std::string, std::size_t> counts;
    for (const std::string& key : keys.unexpected_keys) {
      for (const std::string& from : prefixes_of(key)) {
        const std::string renamed = to + key.substr(from.size());
        if (!missing.contains(renamed) || !given.at(key).defined() || given.at(key).shape() != own.at(renamed).shape())
          continue;
        if (++counts[from] > best.mended) best = {from, to, counts[from]};
      }
    }
  }
  return best;
}

std::string prefix_hint(const nn::LoadResult& keys, const StateDict& given, const StateDict& own) {
  if (keys.missing_keys.empty()) return "";
  const auto [from, to, mended] = best_renaming(keys, given, own);
  if (2 * mended <= keys.missing_keys.size()) return "";
  const std::string change = to.empty() ? text("take the prefix \"", from, "\" off the state's keys")
                             : from.empty()
                                 ? text("add the prefix \"", to, "\" to the state's keys")
                                 : text("change the prefix \"", from, "\" of the state's keys to \"", to, '"');
  return text("\n  ", change, " to find ", mended, " of the ", keys.missing_keys.size(), " missing");
}

}  // namespace

std::string listed_briefly(const char* title, const std::vector<std::string>& items) {
  std::string line;
  for (std::size_t index = 0; index < std::min(items.size(), most_listed); ++index)
    line += (index == 0 ? text("\n  ", title, ": ") : ", ") + items[index];
  return items.size() > most_listed ? text(line, " and ", items.size() - most_listed, " more") : line;
}

std::string describe_key_mismatch(const nn::LoadResult& keys, const StateDict& given, const StateDict& own) {
  const bool is_cut = std::max(keys.missing_keys.size(), keys.unexpected_keys.size()) > most_listed;
  return listed_briefly("missing", keys.missing_keys) + listed_briefly("unexpected", keys.unexpected_keys) +
         prefix_hint(keys, given, own) +
         (is_cut ? "\n  {.strict = false} loads the keys that fit, and returns both lists whole" : "");
}

}  // namespace hem::detail
