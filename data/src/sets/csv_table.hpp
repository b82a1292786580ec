#pragma once

// A CSV file as a table of samples: where its rows start, what its columns hold, and what each is for.

#include <functional>
#include <limits>
#include <map>

#include "data/src/sets/csv.hpp"
#include "data/src/sets/labelled.hpp"

namespace hem::detail {

// Places of columns, from 0.
using Columns = std::vector<int64_t>;

// The rows from which a table's form is told.
inline constexpr int64_t first_rows = 16;
// The most cells in one of those.
int64_t widest_row(const CsvFile& file);

struct Table {
  // Calls `visit` with the reader at each sample's row. A row may end early, but not before `least_width` columns.
  void for_each_row(int64_t least_width, const std::function<void(const CsvReader&)>& visit) const;
  // Throws in the name of `option` unless there is exactly one such column.
  int64_t place_of(const data::Column& column, const char* option) const;
  // Empty without a header.
  std::string_view header(int64_t column) const { return names.empty() ? std::string_view() : names[column]; }
  // For messages: its name in quotes, or else its place.
  std::string name_of(int64_t column) const;

  CsvFile file;
  int64_t header_rows = 0;
  int64_t width = 0;
  std::vector<std::string> names = {};  // empty without a header
};

// The columns that are named as pixel0, pixel1 and so on are. There are none unless most of the given ones are.
class NumberedColumns {
 public:
  NumberedColumns(const Table& table, const Columns& columns);

  // "pixel" for those, and for pixel_0.
  std::string_view stem() const { return stem_; }
  bool contains(int64_t column) const { return numbers_.contains(column); }
  // The columns whose names stand out, or all if none does.
  Columns others_or_all(Columns columns) const;
  // Sorts the columns by their numbers, if all have one and those are consecutive.
  void sort_if_run(Columns& columns) const;

 private:
  std::map<int64_t, double> numbers_;  // by column
  std::string_view stem_;
};

// What one pass over the rows finds in a column.
struct ColumnSurvey {
  void add(std::string_view cell);
  // They are names if a word occurs twice, or if there are words and at least as many as numbers: a single typo among
  // numbers must be reported, not turn them all into names.
  bool holds_names() const { return word_repeats || (words > 0 && words >= numbers); }

  int64_t numbers = 0;
  int64_t words = 0;  // text other than marks such as NaN
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  bool is_whole = true;
  bool rises = true;
  bool word_repeats = false;
  std::unique_ptr<std::map<std::string, int64_t, std::less<>>> tally;  // of each text, where it may be a label
  int64_t commonest = 0;                                               // the tally's largest count
};

struct Survey {
  // Tallies the values of the first few and the last few `watched` columns.
  Survey(const Table& table, const Columns& watched);

  // The least number in them and the greatest.
  std::pair<double, double> range_of(const Columns& some) const;
  bool holds_bytes(const Columns& some) const;

  int64_t rows = 0;
  std::vector<ColumnSurvey> columns;
};

// How much the values that lie `distance` apart differ, in the first rows of a UInt8 or Float32 matrix.
double mean_step(const Array& values, int64_t distance);

struct ColumnRoles {
  Survey survey;
  std::optional<int64_t> label;
  Columns values;  // in the order of a sample's elements
};

// These infer what the options leave open, and throw where that is in doubt.
Table find_table(const std::filesystem::path& path, const SetOptions& options);
ColumnRoles find_roles(const Table& table, const SetOptions& options);
// As the sample_shape option. `values` is (N, values in a row).
Shape find_sides(const Table& table, const ColumnRoles& roles, const Array& values);

// Reads one sample from each row: UInt8 if all values are whole and from 0 to 255, or else Float32. `training`, unless
// it is empty, is the file of the training split, whose class names and label column hold for this one too.
LabelledImages read_csv_set(const std::filesystem::path& path, SetOptions options,
                            const std::filesystem::path& training = {});

}  // namespace hem::detail
