// fuzz seeds CORPUS           turns the cases that `check --dump` lists into inputs
// fuzz replay ROUNDS CORPUS   runs each input of each target, and that many seeded mutations of it
// fuzz TARGET ARGUMENTS       libFuzzer, in the build that scripts/sanitize makes
// Paths must be absolute, since the targets run in a scratch folder.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>

#include "core/files.h"
#include "fuzz/targets.h"

namespace runnel::fuzz {
namespace {

const Target* chosen = nullptr;

void EnterScratchFolder() {
  static std::string folder = std::filesystem::temp_directory_path() / "runnel-fuzz-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) std::abort();
  std::filesystem::current_path(folder);
  std::atexit([] { std::filesystem::remove_all(folder); });
}

int Replay(int rounds, const std::filesystem::path& corpus) {
  constexpr int kLongestRun = 3;  // Of mutations on top of each other.
  int inputs = 0;
  for (const Target& target : Targets()) {
    for (const std::string& name :
         FileSystem().List(corpus / target.name).value_or(std::vector<std::string>())) {
      std::cerr << target.name << '/' << name << '\n';
      const std::string original = FileSystem().Read(corpus / target.name / name).value();
      std::seed_seq seed(original.begin(), original.end());
      Random random(seed);
      target.run(original);
      std::string input;
      for (int round = 0; round < rounds; ++round) {
        if (round % kLongestRun == 0) input = original;
        target.mutate(input, random);
        target.run(input);
      }
      ++inputs;
    }
  }
  std::cerr << inputs << " inputs were survived\n";
  return inputs == 0;
}

}  // namespace
}  // namespace runnel::fuzz

#ifdef RUNNEL_LIBFUZZER
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const uint8_t* data, size_t size));

extern "C" [[gnu::visibility("default")]] size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                                                         size_t max_size, unsigned seed) {
  std::string input(data, data + size);
  runnel::fuzz::Random random(seed);
  runnel::fuzz::chosen->mutate(input, random);
  return input.size() > max_size ? size : input.copy(reinterpret_cast<char*>(data), max_size);
}
#endif

int main(int argc, char** argv) {
  using namespace runnel::fuzz;
  EnterScratchFolder();
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "replay" && argc == 4) return Replay(std::stoi(argv[2]), argv[3]);
  if (mode == "seeds" && argc == 3) {
    WriteSeeds(argv[2]);
    return 0;
  }
  for (const Target& target : Targets()) {
    if (target.name == mode) chosen = &target;
  }
#ifdef RUNNEL_LIBFUZZER
  if (chosen != nullptr) {
    std::rotate(argv + 1, argv + 2, argv + argc--);
    return LLVMFuzzerRunDriver(&argc, &argv, [](const uint8_t* data, size_t size) {
      chosen->run({reinterpret_cast<const char*>(data), size});
      return 0;
    });
  }
#endif
  std::cerr << "the top of tests/fuzz/main.cc says how to call this\n";
  return 2;
}
