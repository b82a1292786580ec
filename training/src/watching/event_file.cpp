// An event file is a row of records. Each is a length of 8 bytes and an `Event` message of that length, both followed
// by a checksum. The messages are those of event.proto and summary.proto in tensorboard/compat/proto.

#include "training/src/watching/event_file.hpp"

#include <bit>
#include <cerrno>
#include <chrono>
#include <protozero/pbf_writer.hpp>

namespace hem::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view name_start = "events.out.tfevents.";
constexpr std::string_view name_end = ".hem";

namespace field {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;  // of an Event
constexpr int value = 1;                                                                // of a Summary
constexpr int tag = 1, simple_value = 2;                                                // of that value
constexpr int status = 1;                                                               // of a SessionLog
}  // namespace field
constexpr int session_start = 1;

std::string little_endian(std::uint64_t number, int bytes) {
  std::string result;
  for (int byte = 0; byte < bytes; ++byte) result += static_cast<char>(number >> (8 * byte));
  return result;
}

// CRC-32C, which zlib lacks, with the format's rotation and offset.
std::string checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0x82F63B78U);
  }
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8U, 4);
}

std::string event(double time, int64_t step, int kind, const std::string& content) {
  std::string message;
  protozero::pbf_writer writer(message);
  writer.add_double(field::wall_time, time);
  if (step != 0) writer.add_int64(field::step, step);
  writer.add_bytes(kind, content);
  return message;
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const fs::path& folder)
    : path_(folder / std::string(name_start).append(std::to_string(time_now())).append(name_end)) {
  file_.reset(std::fopen(path_.c_str(), "wbe"));
  check(file_ != nullptr);
  append(event(time_now(), 0, field::file_version, "brain.Event:2"));
  // At the start of a session, it forgets what it has from that step on.
  std::string session;
  protozero::pbf_writer(session).add_enum(field::status, session_start);
  append(event(time_now(), 0, field::session_log, session));

  // TensorBoard's Python loader never gets past a file that vanishes while it is being read. So the last file is only
  // emptied, and goes the next time.
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator(); entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(name_start) || !name.ends_with(name_end) || name == path_.filename()) continue;
    if (!fs::is_regular_file(entry->symlink_status(ignored))) continue;
    if (entry->file_size(ignored) == 0) {
      fs::remove(*entry, ignored);
    } else {
      fs::resize_file(*entry, 0, ignored);
    }
  }
}

void EventFile::add(const std::string& name, const Reading& reading, double time) {
  std::string summary;
  {
    protozero::pbf_writer writer(summary);
    protozero::pbf_writer value(writer, field::value);
    value.add_string(field::tag, name);
    value.add_float(field::simple_value, static_cast<float>(reading.value));
  }
  append(event(time, reading.step, field::summary, summary));
}

void EventFile::flush() { check(std::fflush(file_.get()) == 0); }

double EventFile::time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void EventFile::append(const std::string& event) {
  const std::string length = little_endian(event.size(), 8);
  const std::string record = length + checksum(length) + event + checksum(event);
  check(std::fwrite(record.data(), record.size(), 1, file_.get()) == 1);
}

void EventFile::check(bool succeeded) const {
  if (!succeeded) fail(path_.string(), ": cannot write: ", std::generic_category().message(errno));
}

}  // namespace hem::detail
