# A stand-in for AMD's HIP runtime and hiprtc that runs kernels on the host. It is a test fixture, never installed.
cmake_minimum_required(VERSION 3.16)
project(hip_stand_in LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_compile_options(-O2 -Wall -Wextra)
find_package(Threads REQUIRED)

# Compiled kernels are kept by their source and by the text of the language.
set(language "")
foreach(header kernel_language.h machine.h matrix_instructions.h modules.cpp)
  file(READ ${header} text)
  string(APPEND language "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
string(MD5 language_version "${language}")

add_library(amdhip64 SHARED blocks.cpp captures.cpp device.cpp events.cpp graphs.cpp memory.cpp modules.cpp streams.cpp)
set_source_files_properties(modules.cpp PROPERTIES COMPILE_DEFINITIONS
  "STAND_IN_COMPILER=\"${CMAKE_CXX_COMPILER}\";STAND_IN_LANGUAGE=\"${PROJECT_SOURCE_DIR}/kernel_language.h\";\
STAND_IN_LANGUAGE_VERSION=\"${language_version}\";STAND_IN_KERNELS=\"${PROJECT_BINARY_DIR}/kernels\"")
target_link_options(amdhip64 PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/versions.map" LINKER:-z,nodelete)
target_link_libraries(amdhip64 PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_library(hiprtc SHARED hiprtc.cpp)
set_target_properties(amdhip64 hiprtc PROPERTIES SOVERSION 7)
