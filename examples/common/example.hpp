#pragma once

// What every example needs around its real work: flags, an output folder and a clean exit on errors.

#include <filesystem>
#include <functional>
#include <hem/parallel.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// Flags that do not go together.
class BadFlags : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Ends the program as the signal would have, after the work is saved.
struct Stopped {
  int signal;
  std::string message;
};

/// The flags that all examples have, and any that one adds. Each variable's value is its flag's default.
class Flags {
 public:
  Flags(const std::string& name, const std::string& description);
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags();

  /// A positive number.
  void add(const std::string& flag, std::int64_t& value, const std::string& help);
  void add(const std::string& flag, double& value, const std::string& help);
  /// Any text, or one of `choices`.
  void add(const std::string& flag, std::string& value, const std::string& help,
           const std::vector<std::string>& choices = {});

  /// A switch.
  void add(const std::string& flag, bool& value, const std::string& help);
  /// One or more words.
  void add(const std::string& flag, std::vector<std::string>& values, const std::string& help);

  /// Reads the command line, sets the seed and the threads, makes the output folder and calls `body`.
  /// Returns the exit status: 2 for a bad flag, 1 for any other error, 128 and the signal's number if stopped.
  /// Refuses to be one of several ranks, which would all write the same files.
  int run(int argc, char** argv, const std::function<void()>& body);
  /// As `run`, also under mpirun. Only rank 0 prints, and `--device cuda` means each rank's own GPU.
  int run_on_ranks(int argc, char** argv, const std::function<void(hem::DataParallel&)>& body);

  hem::Device device;
  std::filesystem::path out;

 private:
  struct Parser;

  int parse_and_call(int argc, char** argv, const std::function<void()>& body);
  void prepare(hem::Device own_gpu);

  std::unique_ptr<Parser> parser_;
};

/// Throws if the file cannot be written.
void write_file(const std::filesystem::path& path, const std::string& content);

/// With that many digits after the point.
std::string fixed(double value, int digits);

}  // namespace example
