#include "common/resumable.hpp"

#include <csignal>
#include <iostream>

#include "common/example.hpp"

namespace example {

Resumable::Resumable(const std::filesystem::path& out, std::vector<hem::CheckpointPart> parts, const std::string& plan,
                     bool resume, int rank)
    : path_(out / "checkpoint.safetensors"), writes_(rank == 0), parts_(std::move(parts)) {
  parts_.emplace_back(record);
  record.metadata["plan"] = plan;
  // Ctrl-C also ends a reader such as tee, and a line written to it must not end this program before it has saved.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (!resume) {
    if (!writes_ || !std::filesystem::exists(path_)) return;
    // Someone may only have forgotten --resume.
    const std::filesystem::path kept = out / "checkpoint.previous.safetensors";
    std::filesystem::rename(path_, kept);
    std::cout << "starting afresh; to go back to the last run, rename " << kept.string() << " to "
              << path_.filename().string() << " and add --resume\n";
    return;
  }
  hem::load_checkpoint(path_, {record});
  if (record.metadata["plan"] != plan)
    throw hem::Error(path_.string() + ": that run has " + record.metadata["plan"] + ", and this one " + plan +
                     "; give --resume the same flags and data");
  hem::load_checkpoint(path_, parts_);
}

void Resumable::save() const {
  if (writes_) hem::save_checkpoint(path_, parts_);
}

void Resumable::stop(std::int64_t steps_taken) const {
  save();
  throw Stopped{stop_.received(), "stopped after step " + std::to_string(steps_taken) + "; add --resume to go on"};
}

}  // namespace example
