/* The variadic halves of the functions that take a printf format; see variadic.rs. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#define HIDDEN
#else
#define HIDDEN __attribute__((visibility("hidden")))
#endif

/* The text of a format, to be freed; NULL if it cannot be expanded. */
static char *expand(const char *format, va_list arguments) {
    if (format == NULL) format = "";
    va_list copy;
    va_copy(copy, arguments);
    int length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    char *text = length < 0 ? NULL : malloc((size_t)length + 1);
    if (text != NULL) vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

/* The body of a function whose last named parameter is `format`. `call` gets its expansion as `text`. */
#define WITH_TEXT(call)                     \
    va_list arguments;                      \
    va_start(arguments, format);            \
    char *text = expand(format, arguments); \
    va_end(arguments);                      \
    int status = call;                      \
    free(text);                             \
    return status

HIDDEN int migraphx_internal_operation_create(void *operation, const char *name, const char *text);
HIDDEN int migraphx_internal_target_create(void *target, const char *name, const char *text);
HIDDEN int migraphx_internal_set_backend_options(void *options, const char *text);

HIDDEN int operation_create_variadic(void *operation, const char *name, const char *format, ...) {
    WITH_TEXT(migraphx_internal_operation_create(operation, name, text));
}

HIDDEN int target_create_variadic(void *target, const char *name, const char *format, ...) {
    WITH_TEXT(migraphx_internal_target_create(target, name, text));
}

HIDDEN int set_backend_options_variadic(void *options, const char *format, ...) {
    WITH_TEXT(migraphx_internal_set_backend_options(options, text));
}
