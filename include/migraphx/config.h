/* The parts that this build has. Clients test these before they use an importer. */
#ifndef MIGRAPHX_GUARD_CONFIG_H
#define MIGRAPHX_GUARD_CONFIG_H

#ifndef MIGRAPHX_ENABLE_ONNX
#define MIGRAPHX_ENABLE_ONNX 1
#endif

#ifndef MIGRAPHX_ENABLE_TENSORFLOW
#define MIGRAPHX_ENABLE_TENSORFLOW 1
#endif

#endif
