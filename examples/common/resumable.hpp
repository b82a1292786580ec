#pragma once

// What lets a run stop and go on.

#include <hem/checkpoint.hpp>

namespace example {

class Resumable {
 public:
  /// `parts` and `record` are saved to `out`/checkpoint.safetensors, and with `resume` read from there now. `plan`
  /// lists the settings that must not change on the way. Of several ranks, all read and only rank 0 writes.
  Resumable(const std::filesystem::path& out, std::vector<hem::CheckpointPart> parts, const std::string& plan,
            bool resume, int rank = 0);

  void save() const;
  /// Whether Ctrl-C or SIGTERM has come.
  bool is_asked_to_stop() const { return stop_.received() != 0; }
  /// Saves, and throws Stopped.
  [[noreturn]] void stop(std::int64_t steps_taken) const;

  hem::StateDict record;  ///< for anything else that the run must remember

 private:
  std::filesystem::path path_;
  bool writes_;
  std::vector<hem::CheckpointPart> parts_;
  hem::StopSignal stop_;
};

}  // namespace example
