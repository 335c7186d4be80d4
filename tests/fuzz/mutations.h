// Small random changes to a fuzzer's input.
#pragma once

#include <random>
#include <string>

namespace runnel::fuzz {

using Random = std::mt19937;

void MutateBytes(std::string& bytes, Random& random);

// These three take a specimen, and change its nodes; its strings and files; or its iterator's state.
void MutateGraph(std::string& specimen, Random& random);
void MutateStrings(std::string& specimen, Random& random);
void MutateState(std::string& specimen, Random& random);

}  // namespace runnel::fuzz
