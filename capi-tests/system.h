/* What the tests need that differs between Linux and Windows. */
#ifndef MIGRAPHX_TESTS_SYSTEM_H
#define MIGRAPHX_TESTS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
/* This one needs windows.h before it. */
#include <tlhelp32.h>

#define CUDA_DRIVER "nvcuda.dll"
#define HIP_RUNTIME "amdhip64_7.dll"

static inline void *open_library(const char *path) { return LoadLibraryA(path); }
static inline void *loaded_library(const char *name) { return GetModuleHandleA(name); }
static inline void *function_in(void *library, const char *name) { return (void *)(size_t)GetProcAddress(library, name); }
static inline bool close_library(void *library) { return FreeLibrary(library); }

static inline int thread_count(void) {
    int count = 0;
    HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 thread = {.dwSize = sizeof thread};
    for (BOOL found = Thread32First(all, &thread); found; found = Thread32Next(all, &thread))
        count += thread.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(all);
    return count;
}
#else
#include <dirent.h>
#include <dlfcn.h>

#define CUDA_DRIVER "libcuda.so.1"
#define HIP_RUNTIME "libamdhip64.so.7"

static inline void *open_library(const char *path) { return dlopen(path, RTLD_NOW); }
static inline void *loaded_library(const char *name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD); }
static inline void *function_in(void *library, const char *name) { return dlsym(library, name); }
static inline bool close_library(void *library) { return dlclose(library) == 0; }

static inline int thread_count(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks)) != NULL;) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}
#endif

#endif
