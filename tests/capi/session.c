// A program on TensorFlow's C API: session MODEL PICTURE GRAPH. It must print session.txt, with either
// library.
#include C_API_HEADER

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kFloat = 1, kInt32 = 3, kString = 7 };

static TF_Status* status;
static int released = 0;

static void Check(const char* what) {
  if (TF_GetCode(status) == 0) return;
  fprintf(stderr, "%s: %s\n", what, TF_Message(status));
  exit(1);
}

static void Release(void* data, size_t size, void* argument) { ++released; }

static void Print(const char* name, TF_Tensor* tensor) {
  printf("%s: type %d, sizes", name, (int)TF_TensorType(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis) printf(" %d", (int)TF_Dim(tensor, axis));
  printf(", %d bytes:", (int)TF_TensorByteSize(tensor));
  for (int i = 0; i < TF_TensorElementCount(tensor); ++i) {
    const void* data = TF_TensorData(tensor);
    if ((int)TF_TensorType(tensor) == kString) {
      const TF_TString* text = (const TF_TString*)data + i;
      printf(" %.*s", (int)TF_StringGetSize(text), TF_StringGetDataPointer(text));
    } else {
      printf(" %.2f",
             (int)TF_TensorType(tensor) == kFloat ? ((const float*)data)[i] : ((const int32_t*)data)[i]);
    }
  }
  printf("\n");
  TF_DeleteTensor(tensor);
}

static TF_Buffer* ReadFile(const char* path) {
  static char bytes[1 << 16];
  FILE* file = fopen(path, "rb");
  if (file == NULL) exit(2);
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  return TF_NewBufferFromString(bytes, size);
}

static TF_Output Output(TF_Graph* graph, const char* name, int index) {
  const TF_Output output = {TF_GraphOperationByName(graph, name), index};
  return output;
}

static void RunSavedModel(const char* folder, const char* picture_path, TF_SessionOptions* options) {
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "train";
  const int refused =
      TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, NULL, status) == NULL;
  printf("wrong tag: refused %d, code %d\n", refused, (int)TF_GetCode(status));
  tag = "serve";
  TF_Buffer* meta_graph = TF_NewBuffer();
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph, status);
  Check("loading");
  printf("has a MetaGraphDef: %d\n", TF_GetBuffer(meta_graph).length > 1000);

  TF_Buffer* picture = ReadFile(picture_path);
  TF_Tensor* feed = TF_AllocateTensor(kString, NULL, 0, sizeof(TF_TString));
  TF_StringInit(TF_TensorData(feed));
  TF_StringCopy(TF_TensorData(feed), picture->data, picture->length);
  const TF_Output input = Output(graph, "serving_default_picture", 0);
  const TF_Output outputs[] = {Output(graph, "StatefulPartitionedCall_1", 0),
                               Output(graph, "StatefulPartitionedCall_1", 1)};
  TF_Tensor* results[2];
  TF_SessionRun(session, NULL, &input, &feed, 1, outputs, results, 2, NULL, 0, NULL, status);
  Check("classifying");
  Print("first", results[0]);
  Print("second", results[1]);
  TF_StringDealloc(TF_TensorData(feed));
  TF_DeleteTensor(feed);
  TF_DeleteBuffer(picture);
  TF_DeleteBuffer(meta_graph);
  TF_DeleteSession(session, status);
  TF_DeleteGraph(graph);
}

static void DescribeGraph(TF_Graph* graph) {
  const char* names[] = {"g/x", "g/square", "g/total", "g/add", "g/shout"};
  for (int i = 0; i < 5; ++i) {
    const TF_Output output = Output(graph, names[i], 0);
    printf("%s = %s(", TF_OperationName(output.oper), TF_OperationOpType(output.oper));
    for (TF_Input input = {output.oper, 0}; input.index < TF_OperationNumInputs(output.oper); ++input.index)
      printf(" %s", TF_OperationName(TF_OperationInput(input).oper));
    int64_t sizes[4];
    const int rank = TF_GraphGetTensorNumDims(graph, output, status);
    TF_GraphGetTensorShape(graph, output, sizes, rank, status);
    Check("asking for a shape");
    printf(" ), type %d, %d consumers, rank %d, sizes", (int)TF_OperationOutputType(output),
           TF_OperationOutputNumConsumers(output), rank);
    for (int axis = 0; axis < rank; ++axis) printf(" %d", (int)sizes[axis]);
    printf("\n");
  }
  int count = 0;
  for (size_t position = 0; TF_GraphNextOperation(graph, &position) != NULL;) ++count;
  printf("%d operations; has x: %d\n", count, TF_GraphOperationByName(graph, "x") != NULL);
}

static void RunGraph(const char* path, TF_SessionOptions* options) {
  TF_Graph* graph = TF_NewGraph();
  TF_ImportGraphDefOptions* import = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(import, "g");
  TF_Buffer* bytes = TF_NewBufferFromString("\xff\xff", 2);
  TF_GraphImportGraphDef(graph, bytes, import, status);
  printf("not a graph: code %d\n", (int)TF_GetCode(status));
  TF_DeleteBuffer(bytes);
  bytes = ReadFile(path);
  TF_GraphImportGraphDef(graph, bytes, import, status);
  Check("importing");
  TF_DeleteBuffer(bytes);
  TF_DeleteImportGraphDefOptions(import);
  DescribeGraph(graph);

  TF_Session* session = TF_NewSession(graph, options, status);
  Check("starting");
  const TF_Output x = Output(graph, "g/x", 0), words = Output(graph, "g/words", 0),
                  shout = Output(graph, "g/shout", 0);
  const TF_Output outputs[] = {Output(graph, "g/square", 0), Output(graph, "g/add", 0),
                               Output(graph, "g/square", 0)};
  const TF_Operation* reset = TF_GraphOperationByName(graph, "g/reset");
  TF_DeleteGraph(graph);  // The session keeps it.

  static _Alignas(64) float values[] = {1, 2, 3, 4};
  const int64_t sizes[] = {2, 2};
  TF_Tensor* feed = TF_NewTensor(kFloat, sizes, 2, values, sizeof values, Release, NULL);
  TF_Tensor* results[3];
  TF_SessionRun(session, NULL, &x, &feed, 1, NULL, NULL, 0, &reset, 1, NULL, status);
  Check("resetting");
  for (int step = 0; step < 2; ++step) {
    values[0] += 10;
    TF_SessionRun(session, NULL, &x, &feed, 1, outputs, results, 3, NULL, 0, NULL, status);
    Check("running");
    for (int i = 0; i < 3; ++i) Print(TF_OperationName(outputs[i].oper), results[i]);
  }
  TF_SessionRun(session, NULL, NULL, NULL, 0, outputs, results, 1, NULL, 0, NULL, status);
  printf("not fed: code %d\n", (int)TF_GetCode(status));
  TF_DeleteTensor(feed);

  feed = TF_AllocateTensor(kFloat, (const int64_t[]){1, 3}, 2, 3 * sizeof(float));
  memcpy(TF_TensorData(feed), values, 3 * sizeof(float));
  TF_SessionRun(session, NULL, &x, &feed, 1, outputs, results, 1, NULL, 0, NULL, status);
  Check("feeding another shape than the declared one");
  Print("wider", results[0]);
  TF_DeleteTensor(feed);

  feed = TF_AllocateTensor(kString, sizes, 1, 2 * sizeof(TF_TString));
  TF_TString* texts = TF_TensorData(feed);
  const char* long_text = "too long to lie within its struct";
  TF_StringInit(&texts[0]);
  TF_StringInit(&texts[1]);
  TF_StringCopy(&texts[0], "short", 5);
  TF_StringAssignView(&texts[1], long_text, strlen(long_text));
  printf("kinds of string: %d %d\n", (int)TF_StringGetType(&texts[0]), (int)TF_StringGetType(&texts[1]));
  TF_SessionRun(session, NULL, &words, &feed, 1, &shout, results, 1, NULL, 0, NULL, status);
  Check("shouting");
  Print("shout", results[0]);

  TF_CloseSession(session, status);
  TF_SessionRun(session, NULL, &words, &feed, 1, &shout, results, 1, NULL, 0, NULL, status);
  printf("closed: code %d\n", (int)TF_GetCode(status));
  TF_DeleteTensor(feed);
  TF_DeleteSession(session, status);
  printf("released %d\n", released);
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  status = TF_NewStatus();
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x10\x01", 2, status);  // intra_op_parallelism_threads: 1
  Check("configuring");
  RunSavedModel(argv[1], argv[2], options);
  RunGraph(argv[3], options);
  TF_DeleteSessionOptions(options);
  TF_DeleteStatus(status);
  return 0;
}
