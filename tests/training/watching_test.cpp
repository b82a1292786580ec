// Progress's metrics, MetricLog and plots.

#include <cmath>
#include <cstring>

#include "tests/support/bytes.hpp"

using namespace hem;
namespace fs = std::filesystem;
using test::read_bytes;

namespace {

template <class T>
T number_at(const std::string& bytes, std::size_t place) {
  REQUIRE(place + sizeof(T) <= bytes.size());
  T number;
  std::memcpy(&number, &bytes[place], sizeof(T));
  return number;
}

std::uint32_t masked_crc32c(const std::string& bytes) {
  std::uint32_t crc = 0xFFFFFFFF;
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit)
    crc = ((crc ^ bytes[bit / 8] >> bit % 8) & 1) != 0 ? crc >> 1 ^ 0x82F63B78 : crc >> 1;
  return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}

// The messages of a TensorBoard file, without the times that they start with.
std::vector<std::string> events_in(const fs::path& path) {
  const std::string bytes = read_bytes(path);
  std::vector<std::string> events;
  for (std::size_t place = 0; place < bytes.size();) {
    const std::string event = bytes.substr(place + 12, number_at<std::uint64_t>(bytes, place));
    CHECK(number_at<std::uint32_t>(bytes, place + 8) == masked_crc32c(bytes.substr(place, 8)));
    CHECK(number_at<std::uint32_t>(bytes, place + 12 + event.size()) == masked_crc32c(event));
    CHECK((event.at(0) == '\x09' && number_at<double>(event, 1) >= 1));
    events.push_back(event.substr(9));
    place += 16 + event.size();
  }
  return events;
}

fs::path event_file(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (file.filename().string().starts_with("events.out.tfevents.") && file.extension() == ".hem" &&
        entry.file_size() > 0)
      files.push_back(file);
  }
  REQUIRE(files.size() == 1);
  return files.front();
}

int64_t occurrences(const std::string& text, const std::string& part) {
  int64_t count = 0;
  for (std::size_t place = 0; (place = text.find(part, place)) != std::string::npos; ++place) ++count;
  return count;
}

}  // namespace

TEST_CASE("progress averages metrics over the steps that give them, and shows others as they are", "[device]") {
  std::ostringstream stream;
  Progress progress("epoch", 3, {.stream = &stream});
  const Tensor loss = test::values({1}, {}), rate = test::values({0.00125}, {});
  progress.show({{"lr", 0.5}, {"scale", 65536}});
  progress.step(loss, 3, {{"accuracy", test::values({1}).requires_grad_()}, {"tiny", 2e-6}});
  progress.show({{"lr", rate}});
  rate.fill_(9);
  CHECK_REFUSES(progress.step(loss, 1, {{"accuracy", 0}, {"hits", test::values({1, 0})}}), "\"hits\"", "(2,)");
  CHECK_REFUSES(progress.step(loss, 1, {{"lr", 1}}), "\"lr\" is taken");
  CHECK_REFUSES(progress.step(loss, 1, {{"loss", 1}}), "\"loss\" is taken");
  CHECK_REFUSES(progress.step(loss, 1, {{"twice", 1}, {"twice", 2}}), "\"twice\" is taken");
  CHECK_REFUSES(progress.show({{"accuracy", 1}}), "\"accuracy\" is taken");
  progress.step(loss, 1, {{"accuracy", 0}});
  progress.step(loss * 3, 4);
  CHECK(progress.mean("accuracy") == 0.75);
  CHECK(progress.mean_loss() == 2);
  CHECK_REFUSES(progress.mean("acuracy"), "\"acuracy\"");
  CAPTURE(stream.str());
  CHECK(occurrences(stream.str(), "3/3  loss 2.0000  accuracy 0.7500  tiny 2.0e-06  lr 0.00125  scale 65536  ") == 1);
}

TEST_CASE("a log's table has a row for each step and a column for each name", "[device]") {
  const test::TemporaryFolder folder;
  const fs::path run = folder / "runs/first";
  {
    MetricLog metrics(run);
    const Tensor loss = test::values({0.1}, {}).requires_grad_();
    metrics.add(1, {{"loss/training", loss}, {"lr", 1.0 / 3}});
    loss.detach().fill_(2);
    metrics.add(10, {{"loss/training", loss}});
    metrics.flush();
    CHECK(read_bytes(run / "metrics.csv") == "step,loss/training,lr\n1,0.1,0.3333333333333333\n10,2,\n");
    metrics.add(10, {{"loss/training", 3}, {"a \"b\", <c>", test::not_a_number}});
    metrics.add(2, {{"loss/validation", -test::inf}, {"lr", 16777217}});

    CHECK_REFUSES(metrics.add(9, {{"new", 1}, {"loss/training", 1}}), "\"loss/training\" is at step 10", "to 9");
    CHECK_REFUSES(metrics.add(11, {{"new", test::values({1, 2})}}), "\"new\"", "(2,)");
    CHECK_REFUSES(metrics.add(-1, {{"new", 1}}), "got -1");
    for (const char* name : {"", "step", "a\nb", "\xff"}) CHECK_REFUSES(metrics.add(11, {{name, 1}}), "a name must be");
  }
  CHECK(read_bytes(run / "metrics.csv") ==
        "step,loss/training,lr,\"a \"\"b\"\", <c>\",loss/validation\n1,0.1,0.3333333333333333,,\n2,,16777217,,-inf\n"
        "10,3,,nan,\n");
  const std::string picture = read_bytes(run / "curves.svg");
  CHECK(occurrences(picture, ">step<") == 3);
  CHECK(occurrences(picture, "<polyline") == 4);
  CHECK(occurrences(picture, "<circle") == 4);
  CHECK(occurrences(picture, ">validation<") == 1);
  CHECK(occurrences(picture, "<c>") + occurrences(picture, "nan") + occurrences(picture, "inf") == 0);
}

TEST_CASE("a log's events are those that TensorBoard's writer makes") {
  const test::TemporaryFolder folder;
  MetricLog metrics(folder.path(), {.csv = false, .curves = false});
  metrics.add(0, {{"loss/training", 2.5}});
  metrics.flush();
  metrics.add(300, {{"loss/training", 0.1}, {"größe", -7}});
  metrics.add(int64_t{1} << 40, {{std::string(200, 'x'), 0}});
  metrics.flush();
  CHECK(test::count_files(folder.path()) == 1);
  const std::vector<std::string> expected = events_in(test::source_folder() / "tests/fixtures/tensorboard.events");
  CHECK(expected.size() == 6);
  CHECK(events_in(event_file(folder.path())) == expected);
}

TEST_CASE("a log that is resumed from a checkpoint ends with the files of an unbroken one") {
  const test::TemporaryFolder folder;
  const auto train = [](MetricLog& metrics, int first, int last) {
    for (int step = first; step <= last; ++step) {
      metrics.add(step, {{"loss", 1.0 / step}});
      if (step % 100 == 0) metrics.add(step, {{"accuracy", step}});
    }
  };
  {
    MetricLog unbroken(folder / "unbroken"), broken(folder / "broken");
    train(unbroken, 1, 400);
    train(broken, 1, 200);
    save_checkpoint(folder / "checkpoint", {broken});
    train(broken, 201, 450);
    broken.add(451, {{"lost", 1}});
  }
  test::write_bytes(folder / "broken/events.out.tfevents.1.host", "from another program");
  const std::string table = read_bytes(folder / "broken/metrics.csv");
  {
    MetricLog refused(folder / "broken");
    StateDict absent;
    CHECK_REFUSES(load_checkpoint(folder / "checkpoint", {refused, absent}), "not saved");
  }
  CHECK(read_bytes(folder / "broken/metrics.csv") == table);
  {
    MetricLog resumed(folder / "broken");
    load_checkpoint(folder / "checkpoint", {resumed});
    train(resumed, 201, 400);
  }
  for (const char* file : {"metrics.csv", "curves.svg"})
    CHECK((read_bytes(folder / "broken" / file) == read_bytes(folder / "unbroken" / file)));
  const std::vector<std::string> events = events_in(event_file(folder / "broken"));
  CHECK(events.size() == 2 + 404);
  CHECK(std::ranges::is_permutation(events, events_in(event_file(folder / "unbroken"))));
  CHECK(read_bytes(folder / "broken/events.out.tfevents.1.host") == "from another program");
  CHECK_FALSE(fs::exists(folder / "broken/metrics.previous.csv"));
}

TEST_CASE("a fresh log keeps the last one's table, and a failed write loses nothing") {
  const test::TemporaryFolder folder;
  MetricLog(folder.path()).add(7, {{"old", 1}});
  MetricLog metrics(folder.path());
  metrics.add(1, {{"new", 2}});
  fs::remove(folder / "curves.svg");
  fs::create_directory(folder / "curves.svg");
  CHECK_REFUSES(metrics.flush(), "curves.svg: cannot write");
  fs::remove(folder / "curves.svg");
  MetricLog moved = std::move(metrics);
  moved.flush();
  CHECK(read_bytes(folder / "metrics.previous.csv") == "step,old\n7,1\n");
  CHECK(read_bytes(folder / "metrics.csv") == "step,new\n1,2\n");
  CHECK(events_in(event_file(folder.path())).size() == 3);

  CHECK_REFUSES(metrics.flush(), "moved from");  // NOLINT(bugprone-use-after-move)
  CHECK_REFUSES(MetricLog(folder / "metrics.csv/below"), "cannot write there");
  CHECK_REFUSES(moved.load_state_dict({{"loss", ones({3})}}), "\"loss\"", "rows");
  CHECK_REFUSES(moved.load_state_dict({{"loss", ones({2, 2}).to(DType::Float64)}}), "rise");
  CHECK(test::holds(moved.state_dict().at("new"), {1, 2}));
}

TEST_CASE("a plot's axes span values of any size") {
  const test::TemporaryFolder folder;
  const auto picture = [&](const std::vector<double>& y) {
    save_plots({{"title", "x", {{"curve", {0, 1}, y}}}}, folder / "plot.svg");
    const std::string svg = read_bytes(folder / "plot.svg");
    CHECK((svg.starts_with("<svg ") && svg.ends_with("</svg>\n")));
    CHECK(occurrences(svg, "nan") + occurrences(svg, "inf") == 0);
    return svg;
  };
  // From the bottom left corner of the frame to its top right.
  CHECK(occurrences(picture({0, 10}), "points='60.0,245.0 590.0,35.0 '") == 1);
  CHECK(occurrences(picture({0, 1e30}), ">2e+29<") == 1);
  CHECK(occurrences(picture({3e-4, 3e-4}), ">0.00030<") == 1);
  CHECK(occurrences(picture({0, 5e-324}), "<circle") == 2);
  CHECK(occurrences(picture({1, std::nextafter(1, 2)}), "<circle") == 2);
  CHECK(occurrences(picture({-1.7e308, test::not_a_number}), "<circle") == 0);
  CHECK_REFUSES(picture({1}), "\"curve\"", "2 values of x and 1 of y");
}
