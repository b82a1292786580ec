// Finds the CSV file of a split: the one that the options give, the data set's only file, or the one in its folder that
// is named for the split, such as mnist_test.csv or ECG200_TRAIN.tsv.

#include "data/src/sets/csv_table.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using data::Split;

Paths csv_files(const fs::path& folder) {
  Paths files = list_folder(folder).files;
  std::erase_if(files, [](const fs::path& file) { return !is_one_of(file.extension().string(), {".csv", ".tsv"}); });
  return files;
}

bool has_file_for(const fs::path& path, const SetOptions& options, Split split) {
  if (!given_path(options, split).path.empty()) return true;
  return is_folder(path) ? !entries_for(csv_files(path), split).empty() : file_is_split(path, split);
}

fs::path file_for(const fs::path& path, const SetOptions& options, Split split) {
  const auto [given, option] = given_path(options, split);
  if (!given.empty()) return (is_folder(path) ? path : path.parent_path()) / given;
  if (is_folder(path)) return pick_split(path, csv_files(path), split, "CSV file");
  io::require_of(path, file_is_split(path, split), "there is no ", name_of(split),
                 " split: the file holds one set of samples; set the ", option, " option");
  return path;
}

}  // namespace

bool has_csv_files(const fs::path& folder) { return std::ranges::any_of(csv_files(folder), is_named_for_a_split); }

bool has_csv_split(const fs::path& path, const SetOptions& options) {
  return has_file_for(path, options, options.split);
}

LabelledImages load_csv_set(const fs::path& path, const SetOptions& options) {
  const fs::path file = file_for(path, options, options.split);
  const fs::path training = has_file_for(path, options, Split::Train) ? file_for(path, options, Split::Train) : file;
  return read_csv_set(file, options, training == file ? fs::path() : training);
}

}  // namespace hem::detail
