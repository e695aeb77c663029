/* A stand-in for NVIDIA's driver. It describes a card and takes its kernels, but runs none.
 *
 * The build defines CAPABILITY, SHARED_BYTES and VERSION. It prints what each module holds, and each edge of a graph. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, ALIGNMENT = 256 };
typedef uintptr_t Handle;

static int give(int *out, int value) { return *out = value, 0; }
static int say(const char *what) { return fprintf(stderr, "stand-in: %s\n", what) < 0; }

int cuDriverGetVersion(int *out) { return give(out, VERSION); }
int cuDeviceGetCount(int *out) { return give(out, 1); }
int cuDeviceGet(int *out, int number) { return give(out, number); }
int cuCtxGetDevice(int *out) { return give(out, 0); }
int cuStreamIsCapturing(Handle stream, int *out) { return give(out, 0); }
int cuDeviceGetName(char *name) { return strcpy(name, "stand-in"), 0; }
int cuGetErrorString(int status, const char **out) { return *out = "refused by the stand-in", 0; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }

/* NVRTC 13 calls this in any driver that it finds. */
int cuGetExportTable(void) { return INVALID_VALUE; }

int cuDeviceGetAttribute(int *out, int which) {
    switch (which) {
    case 16: return give(out, 40);
    case 75: return give(out, CAPABILITY / 10);
    case 76: return give(out, CAPABILITY % 10);
    case 97: return give(out, SHARED_BYTES);
    default: return INVALID_VALUE;
    }
}

int cuModuleLoadData(Handle *out, const char *image) {
    *out = 1;
    if (memcmp(image, "\177ELF", 4) == 0) return say("machine code");
    return strstr(image, ".target sm_") ? say("PTX") : INVALID_VALUE;
}

/* Attribute 8 is the kernel's dynamic shared memory. */
int cuFuncSetAttribute(Handle function, int which, int value) {
    return which == 8 && value > SHARED_BYTES ? INVALID_VALUE : 0;
}

/* The block's true start is kept before the aligned one. */
int cuMemAlloc_v2(void ***out, size_t bytes) {
    char *start = calloc(bytes + 2 * ALIGNMENT, 1);
    if (start == NULL) return OUT_OF_MEMORY;
    *out = (void **)(start + 2 * ALIGNMENT - (Handle)start % ALIGNMENT);
    return (*out)[-1] = start, 0;
}
int cuMemFree_v2(void **memory) { return free(memory[-1]), 0; }
int cuMemHostAlloc(void ***out, size_t bytes) { return cuMemAlloc_v2(out, bytes); }
int cuMemFreeHost(void **memory) { return cuMemFree_v2(memory); }
int cuMemcpyAsync(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes), 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes) { return memset(to, byte, bytes), 0; }

int cuGraphAddKernelNode_v2(Handle *out, Handle graph, const Handle *earlier, size_t count) {
    while (count--) say("edge");
    return *out = 1, 0;
}
#if VERSION >= 12030
int cuGraphAddDependencies_v2(void) { return say("early edge"); }
#endif

#define CREATES(name) \
    int name(Handle *out) { return *out = 1, 0; }
CREATES(cuDevicePrimaryCtxRetain)
CREATES(cuCtxGetCurrent)
CREATES(cuModuleGetFunction)
CREATES(cuStreamCreate)
CREATES(cuEventCreate)
CREATES(cuGraphCreate)
CREATES(cuGraphInstantiateWithFlags)

#define SUCCEEDS(name) \
    int name(void) { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuMemcpy2DAsync_v2)
SUCCEEDS(cuPointerGetAttributes)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphKernelNodeSetAttribute)
SUCCEEDS(cuGraphExecKernelNodeSetParams_v2)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphUpload)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuStreamGetCaptureInfo_v2)
SUCCEEDS(cuGraphRetainUserObject)
SUCCEEDS(cuUserObjectCreate)
SUCCEEDS(cuUserObjectRelease)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)
