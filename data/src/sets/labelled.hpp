#pragma once

// What the readers of all layouts share. It knows Arrays only, so that the fuzzers can link parsers without Tensor.

#include <hem/data/classification.hpp>
#include <string>
#include <vector>

#include "framework/src/array.hpp"
#include "io/src/file.hpp"

namespace hem::detail {

using SetOptions = data::ClassificationOptions;

// Labels must be below this. Every class up to the largest label gets a name, so without a limit one stray number could
// ask for billions of strings.
inline constexpr int64_t max_classes = 1'000'000;

struct LabelledImages {
  Array images;                          // (N, C, H, W) or (N, C, L)
  Array labels;                          // Int64 (N), or undefined
  std::vector<std::string> class_names;  // empty if the labels are plain numbers
};

// Gives one line to the report option's stream, if there is one.
template <class... Parts>
void report(const SetOptions& options, const Parts&... parts) {
  if (options.report != nullptr) *options.report << text(parts..., '\n');
}

// Names for a message: the first few in quotes, and how many more there are.
class NameList {
 public:
  void add(std::string_view name) { add_phrase(text(io::Quoted{name})); }
  void add_phrase(const std::string& phrase) {
    if (count_++ < most_shown) shown_ += (shown_.empty() ? "" : ", ") + phrase;
  }
  int64_t size() const { return count_; }

  friend std::ostream& operator<<(std::ostream& stream, const NameList& list) {
    stream << (list.count_ > 0 ? list.shown_ : "none");
    return list.count_ > most_shown ? stream << " and " << list.count_ - most_shown << " more" : stream;
  }

 private:
  static constexpr int64_t most_shown = 8;

  std::string shown_;
  int64_t count_ = 0;
};

}  // namespace hem::detail
