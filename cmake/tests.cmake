# Every test sees the package as a user does: installed, moved, then found with find_package.

set(test_folder "${PROJECT_BINARY_DIR}/tests")
set(prefix "${test_folder}/moved install")

add_test(NAME install
  COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DFOLDER=${test_folder}" "-DPREFIX=${prefix}"
          -P "${PROJECT_SOURCE_DIR}/capi-tests/install_and_move.cmake")
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)

# Builds the project in `source` as the fixture `name`.
function(add_consumer name source c_compiler cxx_compiler)
  add_test(NAME build-${name}
    COMMAND "${CMAKE_CTEST_COMMAND}" --build-and-test "${PROJECT_SOURCE_DIR}/${source}" "${test_folder}/${name}"
            --build-generator "${CMAKE_GENERATOR}" --build-makeprogram "${CMAKE_MAKE_PROGRAM}"
            --build-options "-DCMAKE_PREFIX_PATH=${prefix}" -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
            "-DCMAKE_C_COMPILER=${c_compiler}" "-DCMAKE_CXX_COMPILER=${cxx_compiler}" ${ARGN})
  set_tests_properties(build-${name} PROPERTIES FIXTURES_REQUIRED installed FIXTURES_SETUP ${name})
endfunction()

add_consumer(examples examples "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
add_consumer(capi-tests capi-tests "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
add_consumer(asan capi-tests "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}" -DSANITIZE=ON)
set(builds capi-tests asan)
find_program(CLANG clang)
find_program(CLANGXX clang++)
if(CLANG AND CLANGXX)
  add_consumer(clang capi-tests "${CLANG}" "${CLANGXX}")
  list(APPEND builds clang)
else()
  add_test(NAME build-clang COMMAND "${CMAKE_COMMAND}" -E echo "skipped: clang++ is not installed")
  set_tests_properties(build-clang PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()

function(add_package_test name fixture)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED "${fixture}" SKIP_RETURN_CODE 77)
endfunction()

add_package_test(symbols installed
  "${CMAKE_COMMAND}" "-DPREFIX=${prefix}" "-DNM=${CMAKE_NM}" "-DOBJDUMP=${CMAKE_OBJDUMP}"
  -P "${PROJECT_SOURCE_DIR}/capi-tests/check_symbols.cmake")

add_package_test(calls capi-tests
  "${CMAKE_COMMAND}" "-DPREFIX=${prefix}" "-DNM=${CMAKE_NM}" "-DFOLDER=${test_folder}/capi-tests"
  -P "${PROJECT_SOURCE_DIR}/capi-tests/check_calls.cmake")

file(GLOB test_sources CONFIGURE_DEPENDS capi-tests/*_test.c capi-tests/*_test.cpp)
foreach(build IN LISTS builds)
  foreach(source IN LISTS test_sources)
    get_filename_component(name "${source}" NAME_WE)
    add_package_test(${build}/${name} ${build} "${CMAKE_COMMAND}" -E chdir "${test_folder}/${build}" ./${name})
    # CUDA maps memory where AddressSanitizer would keep a gap.
    set_tests_properties(${build}/${name} PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=1:protect_shadow_gap=0)
  endforeach()
endforeach()

# The expected answers are ONNX Runtime's.
set(digits "${PROJECT_SOURCE_DIR}/examples/digits")
foreach(target ref cpu)
  add_package_test(digits-${target} examples
    "${test_folder}/examples/digits" "${digits}/digits.onnx" "${digits}/test_digits.csv" ${target})
  set_tests_properties(digits-${target} PROPERTIES PASS_REGULAR_EXPRESSION "288 of 300 digits")
endforeach()
foreach(example classify_c classify_cpp)
  add_package_test(${example} examples "${test_folder}/examples/${example}" "${digits}/digits.onnx" cpu)
  set_tests_properties(${example} PROPERTIES PASS_REGULAR_EXPRESSION "^class 3: 0.996\nclass 2: 0.004\n")
endforeach()
foreach(example first_nan_c first_nan_cpp)
  add_package_test(${example} examples
    "${test_folder}/examples/${example}" "${PROJECT_SOURCE_DIR}/examples/first_nan/overflow.onnx" cpu)
  set_tests_properties(${example} PROPERTIES PASS_REGULAR_EXPRESSION "infinity is in @[0-9]+, which holds:.* energy")
endforeach()

function(add_example name expected)
  add_package_test(${name} examples ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

set(built "${test_folder}/examples")
set(affine "${PROJECT_SOURCE_DIR}/capi-tests/models/affine.onnx")
add_example(build_graph "probabilities: 0.269 0.731\n" "${built}/build_graph")
add_example(chat "^> [^\n]*context of 200\nThe conversation is as it was.\n> ..*\n> "
  sh -c "printf '%0200d\\nHi\\n' 0 | \"$0\" \"$1\" 2>&1"
  "${built}/chat" "${PROJECT_SOURCE_DIR}/capi-tests/models/decoder")
add_example(custom_op "^1\n2\n3\n4\n" "${built}/custom_op")
add_example(dynamic_batch "batch of 1\n.*batch of 64\n.*288 of 300 digits"
  "${built}/dynamic_batch" "${digits}/digits.onnx" "${digits}/test_digits.csv")
add_example(save_and_load "^compiling .*result: 0.875\nloading .*result: 0.875\n"
  sh -c "\"$0\" \"$@\" && \"$0\" \"$@\"" "${built}/save_and_load" "${affine}" "${built}/affine.mxr")
add_example(binding "^first result: 0.875 1.9375 -0.125\n"
  python3 "${PROJECT_SOURCE_DIR}/examples/binding/binding.py" "${prefix}/lib/libmigraphx_c.so" "${affine}")

include("${CMAKE_CURRENT_LIST_DIR}/hip_tests.cmake")
