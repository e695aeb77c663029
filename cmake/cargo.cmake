# Builds the library and the driver with cargo, inside the CMake build folder.
# Sets MIGRAPHX_BUILT_LIBRARY, MIGRAPHX_BUILT_DRIVER and, on Windows, MIGRAPHX_BUILT_IMPORT_LIBRARY.

find_program(CARGO_EXECUTABLE cargo HINTS ENV CARGO_HOME "$ENV{HOME}/.cargo" PATH_SUFFIXES bin REQUIRED)

set(MIGRAPHX_CARGO_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(MIGRAPHX_CARGO_COMMAND build CACHE STRING "The cargo command that builds, as a list of words")
set(MIGRAPHX_CARGO_TARGET "" CACHE STRING "Rust's target, if it is not this machine")

set(cargo_output "${MIGRAPHX_CARGO_DIR}")
if(MIGRAPHX_CARGO_TARGET)
  set(cargo_target --target "${MIGRAPHX_CARGO_TARGET}")
  # cargo-zigbuild takes a version of glibc after a dot, which is no part of the folder's name.
  string(REGEX REPLACE "\\..*" "" triple "${MIGRAPHX_CARGO_TARGET}")
  string(APPEND cargo_output "/${triple}")
endif()
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(cargo_profile dev)
  string(APPEND cargo_output /debug)
else()
  set(cargo_profile release)
  string(APPEND cargo_output /release)
endif()

set(MIGRAPHX_BUILT_DRIVER "${cargo_output}/migraphx-driver${CMAKE_EXECUTABLE_SUFFIX}")
if(WIN32)
  set(MIGRAPHX_BUILT_LIBRARY "${cargo_output}/migraphx_c.dll")
  if(MINGW)
    set(MIGRAPHX_BUILT_IMPORT_LIBRARY "${cargo_output}/libmigraphx_c.dll.a")
  else()
    set(MIGRAPHX_BUILT_IMPORT_LIBRARY "${cargo_output}/migraphx_c.dll.lib")
  endif()
else()
  set(MIGRAPHX_BUILT_LIBRARY "${cargo_output}/libmigraphx_c.so")
endif()

# Always runs: cargo alone knows what is out of date. It starts in the source folder so that it
# reads the workspace's own configuration.
add_custom_target(cargo-build ALL
  COMMAND "${CARGO_EXECUTABLE}" ${MIGRAPHX_CARGO_COMMAND} --locked --profile ${cargo_profile} ${cargo_target}
          --target-dir "${MIGRAPHX_CARGO_DIR}" --package migraphx-capi --package migraphx-driver
  BYPRODUCTS "${MIGRAPHX_BUILT_LIBRARY}" "${MIGRAPHX_BUILT_DRIVER}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL
  VERBATIM)
