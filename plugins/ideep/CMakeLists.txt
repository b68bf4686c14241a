cmake_minimum_required(VERSION 3.18)
project(kusari_ideep LANGUAGES CXX)

option(KUSARI_SANITIZE "Build with AddressSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
include(cmake/onednn.cmake)

set(options -Wall -Wextra -fno-math-errno)
if(KUSARI_SANITIZE)
  add_compile_options(-fsanitize=address -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address)
endif()

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp cpp/kernels/*.cpp)
nanobind_add_module(_kernels NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources} cpp/simd/select.cpp)
target_include_directories(_kernels PRIVATE cpp)
target_compile_options(_kernels PRIVATE ${options} -O2)
target_link_libraries(_kernels PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX Python::NumPy)
target_precompile_headers(_kernels PRIVATE cpp/python.hpp)
set_source_files_properties(cpp/module.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(_kernels PROPERTIES INSTALL_RPATH "${onednn_rpath}")

# The inner loops, once for each instruction set. cpp/simd/select.cpp picks at run time.
function(add_loops isa)
  add_library(loops_${isa} OBJECT cpp/simd/loops.cpp)
  target_include_directories(loops_${isa} PRIVATE cpp)
  target_compile_definitions(loops_${isa} PRIVATE ISA=${isa})
  target_compile_options(loops_${isa} PRIVATE ${options} -ffp-contract=fast ${ARGN})
  target_link_libraries(_kernels PRIVATE loops_${isa})
endfunction()

add_loops(baseline -O2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_loops(avx2 -O3 -mavx2 -mfma -mtune=haswell)
  add_loops(avx512 -O3 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
endif()

install(TARGETS _kernels LIBRARY DESTINATION kusari_ideep)
