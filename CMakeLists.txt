cmake_minimum_required(VERSION 3.25)

# The package's version is the level of the MIGraphX interface that it implements.
file(STRINGS include/migraphx/version.h version_lines REGEX "define MIGRAPHX_VERSION_(MAJOR|MINOR|PATCH)")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." interface_version)
project(migraphx VERSION ${interface_version} LANGUAGES C CXX)

include(cmake/cargo.cmake)
include(cmake/install.cmake)
include(cmake/package.cmake)

option(BUILD_TESTING "Test the installed package with CTest, which needs Linux" ${UNIX})
if(BUILD_TESTING)
  enable_testing()
  include(cmake/tests.cmake)
endif()
