#include "ops/random/counter.h"

#include <farmhash.h>

#include <random>

namespace runnel {

std::shared_ptr<RandomCounter> RandomCounter::Named(State& state, const std::string& name, uint64_t seed,
                                                    uint64_t seed2) {
  return state.FindOrCreate<RandomCounter>(name, [&] {
    if (seed == 0 && seed2 == 0 && name.starts_with(kAgreedPrefix)) {
      seed = util::Fingerprint64(name.data(), name.size());
    } else if (seed == 0 && seed2 == 0) {
      std::random_device device;
      std::uniform_int_distribution<uint64_t> any;
      seed = any(device);
      seed2 = any(device);
    }
    return std::make_shared<RandomCounter>(Philox(seed, seed2));
  });
}

}  // namespace runnel
