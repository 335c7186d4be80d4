#include "support/graphs.h"

#include "api/sessions.h"
#include "executor/callable.h"

namespace runnel {

std::shared_ptr<Session> MakeSession(SessionOptions options) {
  options.verify = true;
  return NewSession(std::move(options)).value();
}

absl::StatusOr<std::vector<Tensor>> RunRecipe(const Recipe& recipe, const std::vector<Tensor>& args,
                                              SessionOptions options) {
  return Callable(MakeSession(std::move(options)), recipe).Run(args);
}

}  // namespace runnel
