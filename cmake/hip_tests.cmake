# The HIP back end on a stand-in for AMD's runtime: see docs/amd.md.

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("int main() { return (_Float16)0.f; }" MIGRAPHX_HOST_HAS_FLOAT16)
if(NOT MIGRAPHX_HOST_HAS_FLOAT16)
  add_test(NAME hip COMMAND "${CMAKE_COMMAND}" -E echo "skipped: the stand-in needs g++ 12 or clang++ 15")
  set_tests_properties(hip PROPERTIES SKIP_REGULAR_EXPRESSION skipped LABELS hip)
  return()
endif()

add_consumer(hip-stand-in capi-tests/hip/stand_in "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
set(stand_in "${test_folder}/hip-stand-in")

# A test that finds no GPU skips, which here is a failure.
function(add_hip_test name fixtures environment)
  add_package_test(hip/${name} "hip-stand-in;${fixtures}" ${ARGN})
  set_tests_properties(hip/${name} PROPERTIES LABELS hip FAIL_REGULAR_EXPRESSION "no usable GPU"
    ENVIRONMENT "HIP_STAND_IN=${stand_in};MIGRAPHX_PREFIX=${prefix};${environment}")
endfunction()

set(script "${PROJECT_SOURCE_DIR}/scripts/test-hip")
# Each kernel costs a run of the C++ compiler, so the two wave widths take different shares of the cases.
add_hip_test(kernels-gfx942 installed MIGRAPHX_TEST_SHARE=1/8 "${script}" kernels gfx942)
add_hip_test(kernels-gfx1100 installed MIGRAPHX_TEST_SHARE=2/8 "${script}" kernels gfx1100)
foreach(architecture gfx942 gfx1100)
  add_hip_test(models-${architecture} "installed;test-tools" "" "${script}" models ${architecture})
endforeach()
foreach(part instructions runtime operators provider rocm)
  add_hip_test(${part} "installed;test-tools" "" "${script}" ${part})
endforeach()
# Several parts share these tools, and must not install them at once.
add_test(NAME install-test-tools COMMAND bash -c "source scripts/common.sh && use_tools test"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
set_tests_properties(install-test-tools PROPERTIES FIXTURES_SETUP test-tools)

foreach(test generator_test gpu_test trace_test wrapper_trace_test)
  add_hip_test(${test} capi-tests "LD_LIBRARY_PATH=${stand_in}/lib;MIGRAPHX_GPU_VENDOR=amd;MIGRAPHX_DISABLE_CACHE=1"
    "${CMAKE_COMMAND}" -E chdir "${stand_in}" "${test_folder}/capi-tests/${test}")
endforeach()
