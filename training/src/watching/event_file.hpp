#pragma once

#include "io/src/file.hpp"
#include "training/src/watching/series.hpp"

namespace hem::detail {

// A file of scalars for TensorBoard.
class EventFile {
 public:
  // Takes the place of the event files that hem has left in the folder, also for a TensorBoard that has read them.
  explicit EventFile(const std::filesystem::path& folder);

  // `time` is in seconds since 1970.
  void add(const std::string& name, const Reading& reading, double time);
  void flush();

  static double time_now();

 private:
  void append(const std::string& event);
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, io::FileCloser> file_;
};

}  // namespace hem::detail
