#include <atomic>
#include <hem/cpu.hpp>

namespace hem::cpu {
namespace {

std::atomic<bool> winograd = Settings().winograd;
std::atomic<bool> bfloat16_products = Settings().bfloat16_products;

}  // namespace

Settings settings() { return {.winograd = winograd, .bfloat16_products = bfloat16_products}; }

void set_settings(const Settings& settings) {
  winograd = settings.winograd;
  bfloat16_products = settings.bfloat16_products;
}

}  // namespace hem::cpu
