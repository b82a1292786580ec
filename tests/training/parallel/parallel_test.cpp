// Data-parallel training, in real processes. The cases tagged [alone] need no MPI.

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using test::identical;

namespace {

// The shell expands these, so no path needs quoting here.
const char* const rank_program = R"("$HEM_RANK_PROGRAMS_DIR"/rank_program)";
const char* const fashion_mnist = R"("$HEM_EXAMPLES_DIR"/fashion_mnist)";

// What prterun, another PMIx server and MPICH's mpiexec -pmi-port leave in the environment, but for their addresses.
const std::vector<std::pair<const char*, const char*>> launchers_without_count{
    {"PRTE_LAUNCHED=1 PMIX_RANK=0 ", "an untold number of ranks"},
    {"PRTE_LAUNCHED=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1 ", "an untold number of ranks"},
    {"PMIX_RANK=2 ", "at least 3 ranks"},
    {"PMI_PORT=none PMI_ID=0 MPI_LOCALNRANKS=2 ", "at least 2 ranks"}};

// Open MPI leaks, so only the runs without it look for leaks. A job that hangs gets the status 124.
std::string launch(int ranks) {
  return R"(ASAN_OPTIONS=detect_leaks=0 timeout 240 "$HEM_MPIEXEC" -n )" + std::to_string(ranks) + ' ';
}

// Runs commands in a folder of its own.
class Job {
 public:
  fs::path operator/(const std::string& name) const { return folder_ / name; }

  int shell(const std::string& command) const {
    setenv("HEM_JOB_DIR", folder_.path().c_str(), 1);
    const std::string whole = R"(cd "$HEM_JOB_DIR" || exit; { )" + command + "; } >stdout 2>stderr </dev/null";
    const int status = std::system(whole.c_str());
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void succeed(const std::string& command) const {
    const int status = shell(command);
    CAPTURE(command, errors());
    REQUIRE(status == 0);
  }

  void fail(const std::string& command, const std::vector<std::string>& phrases) const {
    const int status = shell(command);
    CAPTURE(command, errors());
    CHECK(status != 0);
    CHECK(status != 124);
    for (const std::string& phrase : phrases) CHECK(errors().find(phrase) != std::string::npos);
  }

  // What each rank of rank_program ends with. One rank runs without the launcher.
  std::vector<StateDict> train(int ranks, const std::string& words, const std::string& variant = "") const {
    succeed((ranks == 1 ? "" : launch(ranks)) + rank_program + variant + ' ' + words);
    std::vector<StateDict> results(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      results[rank] = load(folder_ / ("rank" + std::to_string(rank) + ".safetensors"));
    return results;
  }

  std::string output() const { return test::read_bytes(folder_ / "stdout"); }
  std::string errors() const { return test::read_bytes(folder_ / "stderr"); }

 private:
  test::TemporaryFolder folder_;
};

int64_t occurrences(const std::string& text, const std::string& phrase) {
  int64_t count = 0;
  for (auto at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1)) ++count;
  return count;
}

void check_same_model(const std::vector<StateDict>& ranks, const StateDict& expected) {
  for (const StateDict& rank : ranks) {
    for (const auto& [name, tensor] : expected) {
      CAPTURE(name);
      if (name.starts_with("model.")) CHECK(identical(rank.at(name), tensor));
    }
  }
}

void check_matches_one_process(const std::vector<StateDict>& ranks, const StateDict& alone, double tolerance) {
  check_same_model(ranks, ranks.front());
  for (const char* name : {"model.body.0.weight", "model.body.0.bias", "model.body.3.weight", "model.body.3.bias",
                           "model.rare", "mean_loss"}) {
    CAPTURE(name);
    CHECK(test::close(ranks.back().at(name), alone.at(name), tolerance));
  }
  CHECK(test::holds(ranks.back().at("model.unused"), {1, 1}));
  CHECK(identical(ranks.back().at("model.constant"), alone.at("model.constant")));
  CHECK(ranks.back().metadata.at("steps") == "12");
  CHECK(ranks.back().metadata.at("empty_batches") == "3");
}

void write_images(const Job& job) {
  const auto images = [](int64_t count) { return randint(0, 256, {count, 28, 28}, {.dtype = DType::UInt8}); };
  save({{"x_train", images(5)}, {"y_train", arange(5)}, {"x_test", images(1)}, {"y_test", arange(1)}}, job / "data");
}

}  // namespace

TEST_CASE("without a launcher there is one rank, and its gradients stay as they are", "[alone]") {
  nn::Linear model(2, 1);
  DataParallel parallel(model);
  CHECK(launched_ranks() == 1);
  CHECK(std::vector{parallel.rank(), parallel.local_rank(), parallel.world_size(), parallel.shard().count} ==
        std::vector{0, 0, 1, 1});
  const Tensor loss = model(ones({3, 2})).mean();
  loss.backward();
  const Tensor grad = model.weight().grad().clone();
  const BatchLoss batch = parallel.average_gradients(model, loss, 3);
  CHECK(identical(batch.loss, loss));
  CHECK(batch.samples == 3);
  CHECK(identical(model.weight().grad(), grad));

  CHECK_REFUSES(DataParallel(), "another one is alive");
  CHECK_REFUSES(parallel.average_gradients(model, ones({2}), 3), "one element", "(2,)");
  CHECK_REFUSES(parallel.average_gradients(model, loss, -1), "samples", "-1");
  CHECK_REFUSES(parallel.average_gradients(model, loss, 0), "no rank has a sample");
}

TEST_CASE("a build without MPI trains alone, and refuses to be one of several ranks", "[alone]") {
  const Job job;
  check_same_model(job.train(1, "", "_without_mpi"), Job().train(1, "").front());
  for (const char* launcher : {"OMPI_COMM_WORLD_SIZE=2 ", "PMI_SIZE=2 ", "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2 "})
    job.fail(launcher + (rank_program + "_without_mpi"s), {"2 ranks", "built without MPI"});
  for (const auto& [launcher, count] : launchers_without_count)
    job.fail(launcher + (rank_program + "_without_mpi"s), {count, "built without MPI"});
}

TEST_CASE("ranks match one process and each other, with uneven and empty shares and unused parameters", "[ranks]") {
  for (const auto& [dtype, tolerance] : {std::pair{"", 1e-5}, {"float64", 1e-12}}) {
    const StateDict alone = Job().train(1, dtype).front();
    for (const int count : {2, 3}) {
      CAPTURE(dtype, count);
      const Job job;
      const std::vector<StateDict> ranks = job.train(count, dtype);
      check_matches_one_process(ranks, alone, tolerance);
      CHECK(occurrences(job.output(), "12/12") == 1);
      CHECK(occurrences(job.output(), "\r") == 0);
      if (std::getenv("OMP_NUM_THREADS") == nullptr)
        CHECK(std::stoi(ranks.back().metadata.at("threads")) == std::max(get_num_threads() / count, 1));
    }
  }
}

TEST_CASE("ranks take the GPUs in turn, and average through the host, on the stand-in for CUDA", "[ranks]") {
  const std::vector<StateDict> ranks = Job().train(3, "cuda", "_cuda_on_host");
  check_matches_one_process(ranks, Job().train(1, "").front(), 1e-5);
  CHECK(ranks[0].metadata.at("gpu") + ranks[1].metadata.at("gpu") + ranks[2].metadata.at("gpu") == "010");
}

TEST_CASE("ranks share their running statistics, and differ in their dropout", "[ranks]") {
  const std::vector<StateDict> ranks = Job().train(3, "noisy");
  check_same_model(ranks, ranks.front());
  for (const auto& [name, tensor] : ranks.front()) {
    CAPTURE(name);
    CHECK(tensor.to(DType::Float64).abs().sum().item<double>() < test::inf);
  }
  CHECK(test::close(ranks[2].at("first_running_mean"), Job().train(1, "noisy")[0].at("first_running_mean"), 1e-5));
  for (int rank = 0; rank < 3; ++rank) {
    CHECK_FALSE(identical(ranks[rank].at("mask"), ranks[(rank + 1) % 3].at("mask")));
    CHECK(identical(ranks[rank].at("draw_after_loop"), ranks[0].at("draw_after_loop")));
  }
}

TEST_CASE("a job goes on to the same bits after a rank is killed, or after one gets a signal", "[ranks]") {
  const StateDict unbroken = Job().train(2, "noisy").front();
  const Job killed;
  killed.fail(launch(2) + rank_program + " noisy kill", {});
  CHECK_FALSE(fs::exists(killed / "rank0.safetensors"));
  check_same_model(killed.train(2, "noisy resume"), unbroken);
  CHECK(occurrences(killed.output(), "7/7") == 1);

  const Job stopped;
  for (const StateDict& rank : stopped.train(2, "noisy signal")) {
    CHECK(rank.metadata.at("steps") == "7");
    CHECK(rank.metadata.at("signal") == std::to_string(SIGTERM));
  }
  check_same_model(stopped.train(2, "noisy resume"), unbroken);
}

TEST_CASE("a checkpoint serves another number of ranks", "[ranks]") {
  const Job job;
  const StateDict alone = job.train(1, "").front();
  CHECK(test::close(job.train(3, "resume")[2].at("model.body.0.weight"), alone.at("model.body.0.weight"), 1e-5));
}

TEST_CASE("a rank that leaves early ends the job with an error", "[ranks]") {
  const Job job;
  job.fail(launch(3) + rank_program + " throw", {"a planned failure", "rank 1 has stopped"});
  for (const char* word : {" return", " exit"}) job.fail(launch(2) + rank_program + word, {"rank 1 has stopped"});
}

TEST_CASE("ranks with different models are told where they differ", "[ranks]") {
  const Job job;
  job.fail(launch(3) + rank_program + " wider",
           {"rank 0 has body.0.weight", "(4, 2, 3, 3)", "rank 1 has body.0.weight", "(5, 2, 3, 3)"});
  job.fail(launch(2) + rank_program + " deeper", {"rank 0 has no more tensors where rank 1 has more"});
}

TEST_CASE("a program may start and end MPI itself", "[ranks]") {
  const Job job;
  job.succeed(launch(2) + R"("$HEM_RANK_PROGRAMS_DIR"/own_mpi_program)");
  CHECK(job.output() == "2 ranks, gradient 1.5\nDataParallel: the program has called MPI_Finalize\n");
  job.succeed(R"(ASAN_OPTIONS=detect_leaks=0 "$HEM_RANK_PROGRAMS_DIR"/own_mpi_program)");
  CHECK(job.output() == "1 ranks, gradient 1\n");
}

TEST_CASE("a rank that calls MPI_Finalize early ends the job with an error", "[ranks]") {
  for (const char* place : {"during", "between"})
    Job().fail(launch(3) + R"("$HEM_RANK_PROGRAMS_DIR"/own_mpi_program )" + place, {"rank 1 has stopped"});
}

TEST_CASE("a launcher whose ranks MPI does not see is refused", "[ranks]") {
  const Job job;
  job.fail("ASAN_OPTIONS=detect_leaks=0 PRTE_LAUNCHED=1 "s + rank_program,
           {"an untold number of ranks", "MPI sees one"});
  CHECK_FALSE(fs::exists(job / "rank0.safetensors"));
}

TEST_CASE("fashion_mnist runs on two ranks with one log, and another example refuses to", "[examples]") {
  const Job job;
  write_images(job);
  job.succeed(launch(2) + fashion_mnist + " --data data --out out --batch-size 4 --steps 2");
  for (const char* line : {"fashion_mnist on cpu", "on each of 2 ranks", "2/2", "test accuracy"})
    CHECK(occurrences(job.output(), line) == 1);
  CHECK(std::distance(fs::directory_iterator(job / "out"), {}) == 6);
  CHECK(test::holds(load(job / "out/checkpoint.safetensors").at("extra.steps").select(1, 1), {4, 1}));

  job.fail(launch(2) + R"("$HEM_EXAMPLES_DIR"/custom_layer --out other)", {"runs in one process"});
  CHECK_FALSE(fs::exists(job / "other"));
}

TEST_CASE("fashion_mnist goes on to the same files after a rank is killed or stopped", "[examples][slow]") {
  const Job job;
  write_images(job);
  const std::string command = fashion_mnist + " --data data --batch-size 4 --epochs 40 --out "s;
  job.succeed(launch(2) + command + "unbroken");
  // Rank 1 leaves its process's number, and gets the signal as soon as there is a checkpoint.
  const auto with_signal = [&](const std::string& signal) {
    return launch(1) + command + "out : -n 1 sh -c 'echo $$ >pid; exec " + command + "out' & " +
           "until [ -e out/checkpoint.safetensors ] || [ -s stderr ]; do sleep 0.01; done; kill -" + signal +
           " $(cat pid); wait $!";
  };
  for (const std::string signal : {"KILL", "INT"}) {
    CAPTURE(signal);
    fs::remove_all(job / "out");
    job.fail(with_signal(signal), {});
    CHECK(occurrences(job.output(), "add --resume to go on") == (signal == "INT" ? 1 : 0));
    CHECK_FALSE(fs::exists(job / "out/model.safetensors"));
    job.succeed(launch(2) + command + "out --resume");
    CHECK(occurrences(job.output(), "resuming after step") == 1);
    for (const auto& file : fs::directory_iterator(job / "unbroken")) {
      CAPTURE(file.path());
      CHECK((test::read_bytes(file.path()) == test::read_bytes(job / "out" / file.path().filename())));
    }
  }
}
