// Devices and errors. HIP_STAND_IN_ARCH gives their architecture, HIP_STAND_IN_DEVICES their number,
// HIP_STAND_IN_FULL_DEVICE one that has no memory left, and HIP_STAND_IN_VERSION the runtime's version.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "runtime.h"

namespace stand_in {
namespace {

thread_local Status last_error = SUCCESS;
thread_local int device = 0;

std::string setting(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value ? value : otherwise;
}

int device_count() { return std::stoi(setting("HIP_STAND_IN_DEVICES", "2")); }

Status check_device(int number) {
    if (number >= 0 && number < device_count()) return SUCCESS;
    return refuse(device_count() == 0 ? NO_DEVICE : INVALID_DEVICE);
}

}  // namespace

void fail(const std::string& why) {
    std::fprintf(stderr, "HIP stand-in: %s\n", why.c_str());
    std::abort();
}

Status refuse(Status status) { return last_error = status; }

std::unique_lock<std::mutex> lock() {
    static std::mutex mutex;
    return std::unique_lock(mutex);
}

int current_device() { return device; }

bool is_full(int number) { return setting("HIP_STAND_IN_FULL_DEVICE", "") == std::to_string(number); }

std::string architecture() { return setting("HIP_STAND_IN_ARCH", "gfx942"); }

unsigned wave_width() { return architecture().rfind("gfx9", 0) == 0 ? 64 : 32; }

extern "C" {

Status hipGetDeviceCount(int* count) { return *count = device_count(), check_device(0); }
Status hipGetDevice(int* number) { return check_device(0) ? last_error : (*number = device, SUCCESS); }
Status hipSetDevice(int number) { return check_device(number) ? last_error : (device = number, SUCCESS); }
Status hipRuntimeGetVersion(int* version) { return *version = std::stoi(setting("HIP_STAND_IN_VERSION", "70200000")), SUCCESS; }
Status hipGetLastError() { return std::exchange(last_error, SUCCESS); }

const char* hipGetErrorString(Status status) {
    switch (status) {
        case SUCCESS: return "no error";
        case OUT_OF_MEMORY: return "out of memory";
        case NO_DEVICE: return "no ROCm-capable device is detected";
        case INVALID_DEVICE: return "invalid device ordinal";
        case INVALID_HANDLE: return "invalid resource handle";
        case CAPTURE_UNSUPPORTED: return "operation not permitted when stream is capturing";
        case CAPTURE_INVALIDATED: return "operation failed due to a previous error during capture";
        default: return "invalid argument";
    }
}

Status hipDeviceGetAttribute(int* value, int attribute, int number) {
    enum { L2_BYTES = 19, MULTIPROCESSORS = 63, SHARED_BYTES_PER_BLOCK = 74, WAVE_WIDTH = 87 };
    if (check_device(number)) return last_error;
    switch (attribute) {
        case L2_BYTES: return *value = 4 << 20, SUCCESS;
        case MULTIPROCESSORS: return *value = 8, SUCCESS;
        case SHARED_BYTES_PER_BLOCK: return *value = SHARED_BYTES, SUCCESS;
        case WAVE_WIDTH: return *value = wave_width(), SUCCESS;
        default: return refuse(INVALID_VALUE);
    }
}

// The structure has 1472 bytes, with the device's name first and its architecture at byte 1160.
Status hipGetDevicePropertiesR0600(char* properties, int number) {
    if (check_device(number)) return last_error;
    std::memset(properties, 0, 1472);
    std::strcpy(properties, "HIP stand-in");
    std::snprintf(properties + 1160, 256, "%s%s", architecture().c_str(), wave_width() == 64 ? ":sramecc+:xnack-" : "");
    return SUCCESS;
}
}

}  // namespace stand_in
