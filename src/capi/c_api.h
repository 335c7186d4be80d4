// The part of TensorFlow's C ABI that Runnel's drop-in library has. Programs keep using TensorFlow's own
// header; this one, which is C too, is for the library and its test.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int TF_Code;      // The numbers of absl::StatusCode.
typedef int TF_DataType;  // The numbers of runnel::DType.

typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Session TF_Session;

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

typedef struct TF_TString {
  size_t words[3];  // strings.cc has the layout.
} TF_TString;

typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;

const char* TF_Version(void);

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
TF_Code TF_GetCode(const TF_Status* status);
const char* TF_Message(const TF_Status* status);

TF_Buffer* TF_NewBuffer(void);
TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t size);
TF_Buffer TF_GetBuffer(TF_Buffer* buffer);
void TF_DeleteBuffer(TF_Buffer* buffer);

void TF_StringInit(TF_TString* text);
void TF_StringCopy(TF_TString* text, const char* bytes, size_t size);
void TF_StringAssignView(TF_TString* text, const char* bytes, size_t size);
const char* TF_StringGetDataPointer(const TF_TString* text);
int TF_StringGetType(const TF_TString* text);
size_t TF_StringGetSize(const TF_TString* text);
size_t TF_StringGetCapacity(const TF_TString* text);
void TF_StringDealloc(TF_TString* text);

size_t TF_DataTypeSize(TF_DataType dtype);
TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* sizes, int rank, void* data, size_t size,
                        void (*deallocator)(void* data, size_t size, void* argument), void* argument);
TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* sizes, int rank, size_t size);
TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);
void TF_DeleteTensor(TF_Tensor* tensor);
TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
int64_t TF_Dim(const TF_Tensor* tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor* tensor);
size_t TF_TensorByteSize(const TF_Tensor* tensor);
void* TF_TensorData(const TF_Tensor* tensor);

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device);
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions* options, TF_Status* status);
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* sizes, int rank, TF_Status* status);

const char* TF_OperationName(TF_Operation* oper);
const char* TF_OperationOpType(TF_Operation* oper);
const char* TF_OperationDevice(TF_Operation* oper);
int TF_OperationNumOutputs(TF_Operation* oper);
TF_DataType TF_OperationOutputType(TF_Output output);
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationNumInputs(TF_Operation* oper);
TF_Output TF_OperationInput(TF_Input input);
TF_DataType TF_OperationInputType(TF_Input input);
int TF_OperationNumControlInputs(TF_Operation* oper);
int TF_OperationGetControlInputs(TF_Operation* oper, TF_Operation** inputs, int room);

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
void TF_SetTarget(TF_SessionOptions* options, const char* target);
void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t size, TF_Status* status);
TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status);
TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* folder, const char* const* tags, int tag_count,
                                         TF_Graph* graph, TF_Buffer* meta_graph_def, TF_Status* status);
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs,
                   TF_Tensor** output_values, int output_count, const TF_Operation* const* targets,
                   int target_count, TF_Buffer* run_metadata, TF_Status* status);
void TF_CloseSession(TF_Session* session, TF_Status* status);
void TF_DeleteSession(TF_Session* session, TF_Status* status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
