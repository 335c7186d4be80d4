#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/files.h"

namespace runnel {

// A fresh folder that is removed, with its contents, at the end of a test.
class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Returns the file's path.
  std::string Write(const std::string& name, std::string_view bytes) const {
    EXPECT_EQ(FileSystem().Write(*this / name, bytes), absl::OkStatus());
    return *this / name;
  }
  std::string Read(const std::string& name) const { return FileSystem().Read(*this / name).value(); }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "runnel-test-XXXXXX";
};

}  // namespace runnel
