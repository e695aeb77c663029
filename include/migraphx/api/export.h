#ifndef MIGRAPHX_GUARD_API_EXPORT_H
#define MIGRAPHX_GUARD_API_EXPORT_H

#if defined(__GNUC__) && !defined(_WIN32) && !defined(MIGRAPHX_C_STATIC_DEFINE)
#define MIGRAPHX_C_VISIBILITY(kind) __attribute__((visibility(kind)))
#else
#define MIGRAPHX_C_VISIBILITY(kind)
#endif

#ifndef MIGRAPHX_C_EXPORT
#ifdef _WIN32
#define MIGRAPHX_C_EXPORT __declspec(dllimport)
#else
#define MIGRAPHX_C_EXPORT MIGRAPHX_C_VISIBILITY("default")
#endif
#endif

#ifndef MIGRAPHX_C_NO_EXPORT
#define MIGRAPHX_C_NO_EXPORT MIGRAPHX_C_VISIBILITY("hidden")
#endif

#ifndef MIGRAPHX_C_DEPRECATED
#ifdef __GNUC__
#define MIGRAPHX_C_DEPRECATED __attribute__((deprecated))
#else
#define MIGRAPHX_C_DEPRECATED
#endif
#endif

#ifndef MIGRAPHX_C_DEPRECATED_EXPORT
#define MIGRAPHX_C_DEPRECATED_EXPORT MIGRAPHX_C_EXPORT MIGRAPHX_C_DEPRECATED
#endif

#ifndef MIGRAPHX_C_DEPRECATED_NO_EXPORT
#define MIGRAPHX_C_DEPRECATED_NO_EXPORT MIGRAPHX_C_NO_EXPORT MIGRAPHX_C_DEPRECATED
#endif

#endif
