#include <atomic>
#include <csignal>
#include <hem/checkpoint.hpp>

#include "framework/src/check.hpp"

namespace hem {
namespace {

std::atomic<bool> watching = false;
std::atomic<int> noted = 0;
struct sigaction earlier_interrupt;
struct sigaction earlier_terminate;

}  // namespace

StopSignal::StopSignal() {
  detail::require(!watching.exchange(true), "StopSignal: another one is alive; share it");
  noted = 0;
  struct sigaction note{};
  note.sa_handler = [](int number) { noted = number; };
  note.sa_flags = SA_RESTART;
  sigaction(SIGINT, &note, &earlier_interrupt);
  sigaction(SIGTERM, &note, &earlier_terminate);
}

StopSignal::~StopSignal() {
  sigaction(SIGINT, &earlier_interrupt, nullptr);
  sigaction(SIGTERM, &earlier_terminate, nullptr);
  watching = false;
}

int StopSignal::received() const { return noted; }

}  // namespace hem
