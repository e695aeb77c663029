# Built against an install, as any client is. cmake/tests.cmake builds this and runs each program.
cmake_minimum_required(VERSION 3.16)
project(migraphx_capi_tests LANGUAGES C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
add_compile_definitions("MODELS=\"${PROJECT_SOURCE_DIR}/models\"" _POSIX_C_SOURCE=200809L)
if(NOT WIN32)
  # check_calls.cmake needs lazy binding.
  add_link_options(-Wl,-z,lazy)
endif()
if(SANITIZE)
  add_compile_options(-fsanitize=address -g)
  add_link_options(-fsanitize=address)
endif()
# Warnings in the installed headers count too.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)

foreach(refused 1.0 2.19 3.0)
  find_package(migraphx ${refused} QUIET NO_DEFAULT_PATH PATHS ${CMAKE_PREFIX_PATH})
  if(migraphx_FOUND)
    message(FATAL_ERROR "The package passes for version ${refused}")
  endif()
endforeach()
find_package(migraphx 2.15 REQUIRED CONFIG)
find_package(Threads REQUIRED)

file(GLOB sources *_test.c *_test.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  # The examples link migraphx::c; this variable holds the target's other name.
  target_link_libraries(${name} ${MIGRAPHX_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

if(WIN32)
  # Its frozen declarations have no dllimport, which functions can do without.
  target_compile_definitions(abi_test PRIVATE MIGRAPHX_C_EXPORT=)
endif()

# This one loads the library itself.
set_target_properties(unloading_test PROPERTIES LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS}")
target_include_directories(unloading_test PRIVATE ${migraphx_INCLUDE_DIRS})
target_compile_definitions(unloading_test PRIVATE "LIBRARY=\"$<TARGET_FILE:migraphx::c>\"")

if(SANITIZE)
  return()
endif()

# The wrapper must also compile as the standards of newer clients.
file(GLOB wrapper_sources wrapper*_test.cpp)
foreach(standard 17 20)
  add_library(wrapper_cxx${standard} OBJECT ${wrapper_sources})
  set_target_properties(wrapper_cxx${standard} PROPERTIES CXX_STANDARD ${standard})
  target_include_directories(wrapper_cxx${standard} PRIVATE ${migraphx_INCLUDE_DIRS})
endforeach()
