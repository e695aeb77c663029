#ifndef MIGRAPHX_GUARD_VERSION_H
#define MIGRAPHX_GUARD_VERSION_H

/* The level of the MIGraphX interface that this library implements. */
#define MIGRAPHX_VERSION_MAJOR 2
#define MIGRAPHX_VERSION_MINOR 18
#define MIGRAPHX_VERSION_PATCH 0

/* The implementation and its own release. */
#define MIGRAPHX_VERSION_TWEAK "migraphx-rs-0.2.0"

#define MIGRAPHX_SO_MAJOR_VERSION \
    (MIGRAPHX_VERSION_MAJOR * 1000000 + MIGRAPHX_VERSION_MINOR * 1000 + MIGRAPHX_VERSION_PATCH)

#endif
