// Builds a graph, differentiates it, grows it under a session, and runs eager ops. It must print
// building.txt, with either library.
#include C_API_HEADER

#include <stdio.h>
#include <stdlib.h>

enum { kFloat = 1, kInt32 = 3 };

static TF_Status* status;
static TF_Graph* graph;

static void Check(const char* what) {
  if (TF_GetCode(status) == 0) return;
  fprintf(stderr, "%s: %s\n", what, TF_Message(status));
  exit(1);
}

static void Print(const char* name, TF_Tensor* tensor) {
  printf("%s: type %d, rank %d:", name, (int)TF_TensorType(tensor), TF_NumDims(tensor));
  const void* data = TF_TensorData(tensor);
  for (int i = 0; i < TF_TensorElementCount(tensor); ++i)
    printf(" %.3f",
           (int)TF_TensorType(tensor) == kFloat ? ((const float*)data)[i] : ((const int32_t*)data)[i]);
  printf("\n");
  TF_DeleteTensor(tensor);
}

static TF_Tensor* Matrix(float first) {
  const int64_t sizes[] = {2, 2};
  TF_Tensor* tensor = TF_AllocateTensor(kFloat, sizes, 2, 4 * sizeof(float));
  for (int i = 0; i < 4; ++i) ((float*)TF_TensorData(tensor))[i] = first + (float)i;
  return tensor;
}

static TF_Tensor* Integer(int32_t value) {
  TF_Tensor* tensor = TF_AllocateTensor(kInt32, NULL, 0, sizeof value);
  *(int32_t*)TF_TensorData(tensor) = value;
  return tensor;
}

static TF_Output Finish(TF_OperationDescription* node) {
  const TF_Output output = {TF_FinishOperation(node, status), 0};
  Check("adding a node");
  return output;
}

static TF_Output Constant(const char* name, TF_Tensor* value) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(node, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(node, "value", value, status);
  TF_DeleteTensor(value);
  return Finish(node);
}

static TF_OperationDescription* Binary(const char* op, const char* name, TF_Output a, TF_Output b) {
  TF_OperationDescription* node = TF_NewOperation(graph, op, name);
  TF_AddInput(node, a);
  TF_AddInput(node, b);
  return node;
}

static void Describe(TF_Operation* oper, const char* name) {
  const TF_AttrMetadata about = TF_OperationGetAttrMetadata(oper, name, status);
  Check(name);
  printf("%s: list %d of %d, kind %d, size %d\n", name, about.is_list, (int)about.list_size, (int)about.type,
         (int)about.total_size);
}

static void ReadAttributes(TF_Output x, TF_Output weights, TF_Output product) {
  const int64_t window[] = {1, 2, 2, 1}, sizes[] = {1, 4, 4, 1};
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "image");
  TF_SetAttrType(node, "dtype", kFloat);
  TF_SetAttrShape(node, "shape", sizes, 4);
  const TF_Output image = Finish(node);
  node = TF_NewOperation(graph, "MaxPool", "pool");
  TF_AddInput(node, image);
  TF_SetAttrIntList(node, "ksize", window, 4);
  TF_SetAttrIntList(node, "strides", window, 4);
  TF_SetAttrString(node, "padding", "SAME", 4);
  TF_SetAttrFloat(node, "_weight", 0.5F);
  const TF_Output pool = Finish(node);
  Describe(pool.oper, "ksize");
  Describe(pool.oper, "padding");
  Describe(pool.oper, "data_format");
  Describe(pool.oper, "T");
  Describe(x.oper, "shape");
  Describe(weights.oper, "value");
  int64_t read[4], pooled[4];
  char padding[5] = "";
  unsigned char transposes[2];
  float weight;
  TF_DataType dtype;
  TF_Tensor* value;
  TF_OperationGetAttrIntList(pool.oper, "strides", read, 4, status);
  TF_OperationGetAttrString(pool.oper, "padding", padding, 4, status);
  TF_OperationGetAttrFloat(pool.oper, "_weight", &weight, status);
  TF_OperationGetAttrType(product.oper, "T", &dtype, status);
  TF_OperationGetAttrBool(product.oper, "transpose_a", &transposes[0], status);
  TF_OperationGetAttrBool(product.oper, "transpose_b", &transposes[1], status);
  TF_OperationGetAttrTensor(weights.oper, "value", &value, status);
  TF_GraphGetTensorShape(graph, pool, pooled, 4, status);
  Check("reading attributes");
  printf("stride %d, %s, %.1f, type %d, transposes %d %d, height %d\n", (int)read[1], padding, weight,
         (int)dtype, transposes[0], transposes[1], (int)pooled[1]);
  Print("value", value);
  TF_OperationGetAttrInt(pool.oper, "absent", read, status);
  printf("absent attribute: refused %d\n", TF_GetCode(status) != 0);
}

static void Refuse(const char* what, TF_OperationDescription* node) {
  const int is_null = TF_FinishOperation(node, status) == NULL;
  printf("%s: refused %d, code %d\n", what, is_null, (int)TF_GetCode(status));
}

static void Fetch(TF_Session* session, TF_Output x, const char* name, TF_Output output) {
  TF_Tensor *feed = Matrix(1), *result;
  TF_SessionRun(session, NULL, &x, &feed, 1, &output, &result, 1, NULL, 0, NULL, status);
  Check(name);
  Print(name, result);
  TF_DeleteTensor(feed);
}

static void RunInParts(TF_Session* session, TF_Output x, TF_Output early, TF_Output late) {
  const TF_Output outputs[] = {early, late};
  const char* handle;
  TF_Tensor *feed = Matrix(2), *result;
#ifdef ONLY_RUNNEL  // TensorFlow does not check.
  const TF_Output missing = {NULL, 0};
  TF_SessionPRunSetup(session, &missing, 1, outputs, 2, NULL, 0, &handle, status);
  if (TF_GetCode(status) == 0) puts("a null input was not refused");
#endif
  TF_SessionPRunSetup(session, &x, 1, outputs, 2, NULL, 0, &handle, status);
  Check("starting a partial run");
  TF_SessionPRun(session, handle, &x, &feed, 1, &early, &result, 1, NULL, 0, status);
  Check("the first part");
  Print("early", result);
  TF_SessionPRun(session, handle, NULL, NULL, 0, &late, &result, 1, NULL, 0, status);
  Check("the second part");
  Print("late", result);
  TF_DeletePRunHandle(handle);
  TF_DeleteTensor(feed);
}

// The variable is set before its readers exist, and keeps its value as the graph grows.
static TF_Output Variable(TF_Session* session, TF_Output value) {
  const int64_t sizes[] = {2, 2};
  TF_OperationDescription* node = TF_NewOperation(graph, "VarHandleOp", "variable");
  TF_SetAttrType(node, "dtype", kFloat);
  TF_SetAttrShape(node, "shape", sizes, 2);
  TF_SetAttrString(node, "shared_name", "variable", 8);
  const TF_Output handle = Finish(node);
  const TF_Operation* assign = Finish(Binary("AssignVariableOp", "assign", handle, value)).oper;
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &assign, 1, NULL, status);
  Check("assigning");
  node = TF_NewOperation(graph, "ReadVariableOp", "read");
  TF_AddInput(node, handle);
  TF_SetAttrType(node, "dtype", kFloat);
  return Finish(node);
}

static void BuildGraph(void) {
  graph = TF_NewGraph();
  const int64_t sizes[] = {-1, 2};
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", kFloat);
  TF_SetAttrShape(node, "shape", sizes, 2);
  const TF_Output x = Finish(node), weights = Constant("weights", Matrix(5)),
                  axis = Constant("axis", Integer(1));
  node = Binary("MatMul", "product", x, weights);
  TF_SetAttrBool(node, "transpose_b", 1);
  const TF_Output product = Finish(node);
  ReadAttributes(x, weights, product);
  Refuse("a taken name", Binary("AddV2", "product", x, x));
  Refuse("two dtypes", Binary("AddV2", "mixed", x, axis));
  Refuse("an unknown op", Binary("NoSuchOp", "unknown", x, x));

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_DeleteSessionOptions(options);
  TF_DeviceList* devices = TF_SessionListDevices(session, status);
  printf("%s, of type %s\n", TF_DeviceListName(devices, 0, status), TF_DeviceListType(devices, 0, status));
  TF_DeleteDeviceList(devices);
  Fetch(session, x, "product", product);

  const TF_Output parts[] = {x, product};
  node = TF_NewOperation(graph, "ConcatV2", "both");
  TF_AddInputList(node, parts, 2);
  TF_AddInput(node, axis);
  const TF_Output both = Finish(node);
  Fetch(session, x, "both", both);
  RunInParts(session, x, product, both);

  const TF_Output read = Variable(session, weights);
  TF_Output loss = Finish(Binary("Sum", "loss", Finish(Binary("Mul", "scaled", product, read)), axis));
  TF_Output sources[] = {x, read}, gradients[2];
  TF_AddGradients(graph, &loss, 1, sources, 2, NULL, status, gradients);
  Check("differentiating");
  Fetch(session, x, "by x", gradients[0]);
  Fetch(session, x, "by the variable", gradients[1]);
  TF_DeleteSession(session, status);
  TF_DeleteGraph(graph);
}

static TFE_TensorHandle* Handle(TF_Tensor* tensor) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  TF_DeleteTensor(tensor);
  return handle;
}

static void RunEagerly(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  TFE_TensorHandle *axis = Handle(Integer(1)), *matrix = Handle(Matrix(1)), *results[2];
  for (int transposes = 0; transposes < 3; ++transposes) {  // The last has the plan of the first.
    TFE_Op* op = TFE_NewOp(context, "MatMul", status);
    TFE_OpAddInput(op, matrix, status);
    TFE_OpAddInput(op, matrix, status);
    TFE_OpSetAttrBool(op, "transpose_a", transposes % 2);
    int count = 1;
    TFE_Execute(op, results, &count, status);
    Check("multiplying");
    Print("product", TFE_TensorHandleResolve(results[0], status));
    TFE_DeleteTensorHandle(results[0]);
    TFE_DeleteOp(op);
  }
  TFE_Op* op = TFE_NewOp(context, "Split", status);
  TFE_OpAddInput(op, axis, status);
  TFE_OpAddInput(op, matrix, status);
  TFE_OpSetAttrInt(op, "num_split", 2);
  TFE_OpSetAttrType(op, "T", kInt32);  // The input's dtype has been taken already.
  int count = 2;
  TFE_Execute(op, results, &count, status);
  Check("splitting");
  for (int i = 0; i < count; ++i) {
    printf("width %d on %s\n", (int)TFE_TensorHandleDim(results[i], 1, status),
           TFE_TensorHandleDeviceName(results[i], status));
    Print("half", TFE_TensorHandleResolve(results[i], status));
    TFE_DeleteTensorHandle(results[i]);
  }
  TFE_DeleteOp(op);
  TFE_DeleteTensorHandle(axis);
  TFE_DeleteTensorHandle(matrix);
  TFE_DeleteContext(context);
}

int main(void) {
  status = TF_NewStatus();
  BuildGraph();
  RunEagerly();
  TF_DeleteStatus(status);
  return 0;
}
