#include "common/example.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <hem/cpu.hpp>
#include <hem/error.hpp>
#include <hem/generator.hpp>
#include <iostream>
#include <limits>

namespace example {
namespace {

// CLI11's own conversion reads 010 as octal, and wraps or saturates what does not fit.
CLI::Validator whole_number(std::int64_t least, std::int64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    std::int64_t value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || stop != text.data() + text.size() || value < least || value > most) {
      return "needs a whole number from " + std::to_string(least) + " to " + std::to_string(most) + ", got \"" + text +
             "\"";
    }
    text = std::to_string(value);
    return {};
  };
  return {check, ""};
}

hem::Device parse_device(const std::string& name) try {
  return hem::Device::parse(name);
} catch (const hem::Error& error) {
  throw CLI::ValidationError("--device", error.what());
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (error) throw hem::Error("--out " + folder.string() + ": cannot write there: " + error.message());
}

}  // namespace

struct Flags::Parser {
  Parser(const std::string& name, const std::string& description) : app(description, name) {}

  CLI::App app;
  std::int64_t threads = hem::get_num_threads();
  bool bfloat16 = false;
  std::string device_name;
};

Flags::Flags(const std::string& name, const std::string& description)
    : out("out/" + name), parser_(std::make_unique<Parser>(name, description)) {}

Flags::~Flags() = default;

void Flags::add(const std::string& flag, std::int64_t& value, const std::string& help) {
  CLI::Option* option = parser_->app.add_option(flag, value, help)->transform(whole_number(1, 1'000'000'000));
  if (value > 0) option->capture_default_str();
}

void Flags::add(const std::string& flag, double& value, const std::string& help) {
  const auto check = [](const std::string& text) -> std::string {
    const double number = std::strtod(text.c_str(), nullptr);
    return number > 0 && std::isfinite(number) ? "" : "needs a positive number, got \"" + text + '"';
  };
  parser_->app.add_option(flag, value, help)->check(check)->capture_default_str();
}

void Flags::add(const std::string& flag, std::string& value, const std::string& help,
                const std::vector<std::string>& choices) {
  CLI::Option* option = parser_->app.add_option(flag, value, help)->capture_default_str();
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Flags::add(const std::string& flag, bool& value, const std::string& help) {
  parser_->app.add_flag(flag, value, help);
}

void Flags::add(const std::string& flag, std::vector<std::string>& values, const std::string& help) {
  parser_->app.add_option(flag, values, help);
}

int Flags::run(int argc, char** argv, const std::function<void()>& body) {
  return parse_and_call(argc, argv, [&] {
    if (hem::launched_ranks() > 1)
      throw BadFlags("this example runs in one process; start it without mpirun, or try fashion_mnist");
    prepare(hem::Device::cuda());
    body();
  });
}

void Flags::prepare(hem::Device own_gpu) {
  if (parser_->app.count("--threads") > 0) hem::set_num_threads(static_cast<int>(parser_->threads));
  hem::cpu::set_settings({.bfloat16_products = parser_->bfloat16});
  if (parser_->device_name == "cuda") device = own_gpu;
  const std::string hardware = hem::describe(device);
  make_folder(out);
  std::cout << parser_->app.get_name() << " on " << hardware << (device.is_cpu() ? "" : ", with " + hem::describe({}))
            << '\n'
            << std::unitbuf;
}

int Flags::parse_and_call(int argc, char** argv, const std::function<void()>& body) {
  CLI::App& app = parser_->app;
  std::int64_t seed = 0;
  parser_->device_name = device.is_cpu() ? "cpu" : "cuda";
  std::string folder = out.string();
  app.add_option("--seed", seed, "Seeds every random choice")
      ->transform(whole_number(0, std::numeric_limits<std::int64_t>::max()))
      ->capture_default_str();
  app.add_option("--threads", parser_->threads, "CPU threads; the results do not depend on it")
      ->transform(whole_number(1, 1024))
      ->capture_default_str();
  add("--bfloat16", parser_->bfloat16, "Round the factors of products to bfloat16, where the CPU is faster so");
  add("--device", parser_->device_name, "cpu, cuda or cuda:N");
  add("--out", folder, "The folder for the results");
  try {
    app.parse(argc, argv);
    hem::manual_seed(seed);
    device = parse_device(parser_->device_name);
    out = folder;
    body();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Stopped& stop) {
    std::cout << stop.message << '\n';
    return 128 + stop.signal;
  } catch (const std::exception& error) {
    std::cerr << app.get_name() + ": " + error.what() + '\n';  // in one piece, since other ranks may print too
    return dynamic_cast<const BadFlags*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace example
