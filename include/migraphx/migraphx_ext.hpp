// The C++14 wrapper of migraphx_ext.h, in namespace migraphx::ext. It is header only, and includes migraphx.hpp.
//
// The comments of migraphx_ext.h are the reference for each function.
#ifndef MIGRAPHX_GUARD_EXT_HPP
#define MIGRAPHX_GUARD_EXT_HPP

#include <migraphx/ext/generator.hpp>
#include <migraphx/ext/graph.hpp>
#include <migraphx/ext/library.hpp>
#include <migraphx/ext/program.hpp>
#include <migraphx/ext/running.hpp>
#include <migraphx/ext/session.hpp>
#include <migraphx/ext/values.hpp>
#include <migraphx/ext/verification.hpp>

#endif
