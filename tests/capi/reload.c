/* Opens and closes the drop-in as a plugin host does, beside Runnel's own library: reload DROP_IN LIBRUNNEL
 * MODEL */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "capi/c_api.h"

#define CALL(name, ...) ((__typeof__(&name))dlsym(library, #name))(__VA_ARGS__)

static int Loads(void* library, const char* model) {
  if (library == NULL) return fprintf(stderr, "%s\n", dlerror()), 0;
  const char* tag = "serve";
  TF_Status* status = CALL(TF_NewStatus);
  TF_Session* session = CALL(TF_LoadSessionFromSavedModel, CALL(TF_NewSessionOptions), NULL, model, &tag, 1,
                             CALL(TF_NewGraph), NULL, status);
  if (session != NULL) CALL(TF_DeleteSession, session, status);
  return session != NULL && dlclose(library) == 0;
}

int main(int argc, char** argv) {
  if (argc != 4 || !Loads(dlopen(argv[1], RTLD_NOW), argv[3])) return 1;
  usleep(100000); /* Idle workers run the library's code. */
  return Loads(dlopen(argv[1], RTLD_NOW), argv[3]) && dlopen(argv[2], RTLD_NOW) != NULL ? 0 : 1;
}
