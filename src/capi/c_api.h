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
typedef struct TF_OperationDescription TF_OperationDescription;
typedef struct TF_DeviceList TF_DeviceList;
typedef struct TF_Library TF_Library;
typedef struct TFE_ContextOptions TFE_ContextOptions;
typedef struct TFE_Context TFE_Context;
typedef struct TFE_TensorHandle TFE_TensorHandle;
typedef struct TFE_Op TFE_Op;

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

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size;
  int type;            // From 0: string, int, float, bool, type, shape, tensor, placeholder, function.
  int64_t total_size;  // Of all the strings' bytes or the shapes' axes, and otherwise -1.
} TF_AttrMetadata;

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
void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to, const int64_t* sizes,
                          int rank, TF_Status* status);

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device);
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement);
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
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room);
int TF_OperationOutputListLength(TF_Operation* oper, const char* output, TF_Status* status);

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* name, TF_Status* status);
void TF_OperationGetAttrInt(TF_Operation* oper, const char* name, int64_t* value, TF_Status* status);
void TF_OperationGetAttrIntList(TF_Operation* oper, const char* name, int64_t* values, int room,
                                TF_Status* status);
void TF_OperationGetAttrFloat(TF_Operation* oper, const char* name, float* value, TF_Status* status);
void TF_OperationGetAttrFloatList(TF_Operation* oper, const char* name, float* values, int room,
                                  TF_Status* status);
void TF_OperationGetAttrBool(TF_Operation* oper, const char* name, unsigned char* value, TF_Status* status);
void TF_OperationGetAttrBoolList(TF_Operation* oper, const char* name, unsigned char* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrType(TF_Operation* oper, const char* name, TF_DataType* value, TF_Status* status);
void TF_OperationGetAttrTypeList(TF_Operation* oper, const char* name, TF_DataType* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrString(TF_Operation* oper, const char* name, void* value, size_t room,
                               TF_Status* status);
void TF_OperationGetAttrStringList(TF_Operation* oper, const char* name, void** values, size_t* sizes,
                                   int room, void* storage, size_t storage_size, TF_Status* status);
void TF_OperationGetAttrShape(TF_Operation* oper, const char* name, int64_t* sizes, int rank,
                              TF_Status* status);
void TF_OperationGetAttrShapeList(TF_Operation* oper, const char* name, int64_t** sizes, int* ranks, int room,
                                  int64_t* storage, int storage_size, TF_Status* status);
void TF_OperationGetAttrTensor(TF_Operation* oper, const char* name, TF_Tensor** value, TF_Status* status);
void TF_OperationGetAttrTensorList(TF_Operation* oper, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status);

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op, const char* name);
void TF_SetDevice(TF_OperationDescription* node, const char* device);
void TF_AddInput(TF_OperationDescription* node, TF_Output input);
void TF_AddInputList(TF_OperationDescription* node, const TF_Output* inputs, int count);
void TF_AddControlInput(TF_OperationDescription* node, TF_Operation* input);
void TF_SetAttrInt(TF_OperationDescription* node, const char* name, int64_t value);
void TF_SetAttrIntList(TF_OperationDescription* node, const char* name, const int64_t* values, int count);
void TF_SetAttrFloat(TF_OperationDescription* node, const char* name, float value);
void TF_SetAttrFloatList(TF_OperationDescription* node, const char* name, const float* values, int count);
void TF_SetAttrBool(TF_OperationDescription* node, const char* name, unsigned char value);
void TF_SetAttrBoolList(TF_OperationDescription* node, const char* name, const unsigned char* values,
                        int count);
void TF_SetAttrType(TF_OperationDescription* node, const char* name, TF_DataType value);
void TF_SetAttrTypeList(TF_OperationDescription* node, const char* name, const TF_DataType* values,
                        int count);
void TF_SetAttrString(TF_OperationDescription* node, const char* name, const void* value, size_t size);
void TF_SetAttrStringList(TF_OperationDescription* node, const char* name, const void* const* values,
                          const size_t* sizes, int count);
void TF_SetAttrShape(TF_OperationDescription* node, const char* name, const int64_t* sizes, int rank);
void TF_SetAttrShapeList(TF_OperationDescription* node, const char* name, const int64_t* const* sizes,
                         const int* ranks, int count);
void TF_SetAttrTensor(TF_OperationDescription* node, const char* name, TF_Tensor* value, TF_Status* status);
void TF_SetAttrTensorList(TF_OperationDescription* node, const char* name, TF_Tensor* const* values,
                          int count, TF_Status* status);
TF_Operation* TF_FinishOperation(TF_OperationDescription* node, TF_Status* status);
void TF_AddGradients(TF_Graph* graph, TF_Output* ys, int y_count, TF_Output* xs, int x_count,
                     TF_Output* weights, TF_Status* status, TF_Output* gradients);
void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* ys, int y_count, TF_Output* xs,
                               int x_count, TF_Output* weights, TF_Status* status, TF_Output* gradients);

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
void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int input_count,
                         const TF_Output* outputs, int output_count, const TF_Operation* const* targets,
                         int target_count, const char** handle, TF_Status* status);
void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs,
                    TF_Tensor* const* input_values, int input_count, const TF_Output* outputs,
                    TF_Tensor** output_values, int output_count, const TF_Operation* const* targets,
                    int target_count, TF_Status* status);
void TF_DeletePRunHandle(const char* handle);

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status);
void TF_DeleteDeviceList(TF_DeviceList* list);
int TF_DeviceListCount(const TF_DeviceList* list);
const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status);
const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status);

TF_Library* TF_LoadLibrary(const char* path, TF_Status* status);
void TF_DeleteLibraryHandle(TF_Library* library);

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions* options);
void TFE_ContextOptionsSetAsync(TFE_ContextOptions* options, unsigned char enable);
void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t size,
                                 TF_Status* status);
TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status);
void TFE_DeleteContext(TFE_Context* context);
TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status);

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status);
void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle);
int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status);
int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status);
const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* context,
                                               const char* device, TF_Status* status);

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status);
void TFE_DeleteOp(TFE_Op* op);
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status);
void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status);
void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value);
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count);
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value);
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count);
void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value);
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count);
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value);
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count);
void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t size);
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* sizes,
                             int count);
void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* sizes, int rank, TF_Status* status);
void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** sizes, const int* ranks, int count,
                            TF_Status* status);
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status);
void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
