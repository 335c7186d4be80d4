#pragma once

#include <fstream>
#include <set>
#include <sstream>
#include <string>

// The words in backquotes under one heading of docs/tpu.md.
inline std::set<std::string> DocumentedOps(const std::string& heading) {
  std::ifstream page("docs/tpu.md");
  std::set<std::string> names;
  bool within = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with('#')) within = line.ends_with(heading);
    std::istringstream parts(line);
    for (std::string name; within && std::getline(parts, name, '`') && std::getline(parts, name, '`');)
      names.insert(name);
  }
  return names;
}
