#include "data/src/sets/csv_table.hpp"
#include "tests/fuzz/fuzz.hpp"

// The input's length chooses the options.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  hem::data::ClassificationOptions options;
  if (size % 5 == 1) options = {.sample_shape = 2, .channels_last = true, .label_column = -1};
  if (size % 5 == 2) options = {.sample_shape = -1, .has_labels = false, .ignored_columns = {1}, .encoding = "UTF-8"};
  const std::filesystem::path path = fuzz::as_file(data, size);
  fuzz::check(hem::detail::read_csv_set(path, options, size % 5 == 3 ? path : "").images);
  return 0;
} catch (const hem::Error&) {
  return 0;
}
