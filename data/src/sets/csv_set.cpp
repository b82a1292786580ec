// Reads a table of samples in two passes. The first, which finds the columns' roles, also counts the rows and finds the
// dtype and the class names, so that the second can write straight into arrays of the final size.

#include <algorithm>
#include <cmath>

#include "data/src/sets/csv_table.hpp"
#include "data/src/sets/sample_shape.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using io::Quoted;
using io::require_of;
using Names = std::vector<std::string>;

// Sorted, or none if the labels are numbers from 0. The -1 and 1 of many sets of two classes count as names.
Names class_names_of(const Table& table, const ColumnSurvey& labels) {
  require_of(table.file.path, std::ssize(*labels.tally) <= max_classes, "there are more than the limit of ",
             max_classes, " classes");
  Names names;
  if (labels.holds_names()) {
    for (const auto& [name, count] : *labels.tally) names.push_back(name);
  } else if (labels.is_whole && labels.low == -1 && labels.high == 1) {
    const auto is_zero = [](const auto& entry) { return parse_number(entry.first) == 0.0; };
    names = std::ranges::any_of(*labels.tally, is_zero) ? Names{"-1", "0", "1"} : Names{"-1", "1"};
  }
  return names;
}

class LabelReader {
 public:
  explicit LabelReader(const Names& names) {
    for (int64_t label = 0; label < std::ssize(names); ++label) {
      by_name_.emplace(names[label], label);
      if (const std::optional<double> number = parse_number(names[label])) by_number_.emplace(*number, label);
    }
  }

  int64_t read(const CsvReader& reader, int64_t column) const {
    const std::string_view cell = reader.cells()[column];
    if (cell.empty()) reader.fail(column, "the label is missing");
    if (const auto found = by_name_.find(cell); found != by_name_.end()) return found->second;
    const std::optional<double> number = parse_number(cell);
    if (number && by_number_.contains(*number)) return by_number_.at(*number);
    if (!by_name_.empty())
      reader.fail(column, text("there is no class ", Quoted{cell}, " in the training split or the class_names option"));
    if (!number || *number < 0 || *number >= max_classes || *number != std::floor(*number)) {
      reader.fail(column, text("the label ", Quoted{cell}, " is not a whole number from 0 to ", max_classes - 1,
                               "; mend it, list the labels in the class_names option, or set the label_column option"));
    }
    return static_cast<int64_t>(*number == 0 ? 0 : reader.number(column));
  }

 private:
  std::map<std::string_view, int64_t> by_name_;
  std::map<double, int64_t> by_number_;  // since "-1" may be written as -1.0000e+00
};

template <class T>
void read_rows(const LabelledImages& set, const Table& table, const ColumnRoles& roles) {
  const LabelReader labels(set.class_names);
  T* target = set.images.data<T>();
  int64_t row = 0;
  const int64_t last_needed = std::max(std::ranges::max(roles.values), roles.label.value_or(0));
  table.for_each_row(last_needed + 1, [&](const CsvReader& reader) {
    require_of(table.file.path, row < roles.survey.rows, "the file changed while it was read");
    if (roles.label) set.labels.data<int64_t>()[row] = labels.read(reader, *roles.label);
    for (const int64_t column : roles.values) {
      const double value = reader.number(column);
      if (std::abs(value) > std::numeric_limits<float>::max())
        reader.fail(column, text(Quoted{reader.cells()[column]}, " is too large for float32"));
      *target++ = static_cast<T>(value);
    }
    ++row;
  });
  require_of(table.file.path, row == roles.survey.rows, "the file changed while it was read");
}

void report_table(const Table& table, const ColumnRoles& roles, const SetOptions& options) {
  std::vector<bool> is_used(table.width);
  for (const int64_t column : roles.values) is_used[column] = true;
  NameList unused;
  for (int64_t column = 0; column < table.width; ++column) {
    if (!is_used[column] && column != roles.label) unused.add_phrase(table.name_of(column));
  }
  const std::string separator = table.file.separator == '\t' ? "tabs" : text(Quoted{{&table.file.separator, 1}});
  report(options, table.file.path.string(), ": a table of ", table.width, " columns, separated by ", separator,
         table.names.empty() ? ", without" : ", with", " a header");
  if (const int64_t titles = table.header_rows - (table.names.empty() ? 0 : 1); titles > 0)
    report(options, "  title rows left out: ", titles);
  report(options, "  label column: ", roles.label ? table.name_of(*roles.label) : "none");
  if (unused.size() > 0) report(options, "  columns left out: ", unused);
  if (!std::ranges::is_sorted(roles.values)) report(options, "  columns put in the order of their numbers");
}

// A split may have too few rows to tell its label column by, and may lack some classes. False if the training file has
// no labels to follow.
bool follow_training_file(const fs::path& training, const Table& table, SetOptions& options) {
  const Table model = find_table(training, options);
  const ColumnRoles roles = find_roles(model, options);
  if (!roles.label) return false;
  if (options.class_names.empty()) options.class_names = class_names_of(model, roles.survey.columns[*roles.label]);
  if (table.width == model.width && table.names == model.names) options.label_column = *roles.label;
  return true;
}

}  // namespace

LabelledImages read_csv_set(const fs::path& path, SetOptions options, const fs::path& training) {
  const Table table = find_table(path, options);
  const bool follows = !training.empty() && follow_training_file(training, table, options);
  const ColumnRoles roles = find_roles(table, options);
  report_table(table, roles, options);

  const int64_t rows = roles.survey.rows, count = std::ssize(roles.values);
  // A value takes a byte at least. This checks that before memory is taken for short rows.
  if (rows * count > io::InputFile(path).size()) table.for_each_row(count, [](const CsvReader&) {});
  const bool is_bytes = roles.survey.holds_bytes(roles.values);
  LabelledImages set{Array::empty({rows, count}, is_bytes ? DType::UInt8 : DType::Float32), {}, {}};
  if (roles.label) {
    set.labels = Array::empty({rows}, DType::Int64);
    set.class_names = options.class_names;
    if (set.class_names.empty() && !follows)
      set.class_names = class_names_of(table, roles.survey.columns[*roles.label]);
  }
  (is_bytes ? read_rows<std::uint8_t> : read_rows<float>)(set, table, roles);

  const Shape given = options.sample_shape.values();
  const Shape sides = given.empty() ? find_sides(table, roles, set.images) : given;
  set.images =
      io::with_error_prefix(path.string(), [&] { return with_sample_shape(set.images, sides, options.channels_last); });
  return set;
}

}  // namespace hem::detail
