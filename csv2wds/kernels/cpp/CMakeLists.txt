cmake_minimum_required(VERSION 3.21)
project(csv2wds LANGUAGES CXX)

option(CSV2WDS_WERROR "Treat warnings as errors" OFF)
option(CSV2WDS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp bindings/*.cpp)
nanobind_add_module(native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(native PRIVATE .)
# A fused multiply-add rounds differently, and results must be those of the portable path, bit for bit.
target_compile_options(native PRIVATE -ffp-contract=off -Wall -Wextra -Wshadow $<$<BOOL:${CSV2WDS_WERROR}>:-Werror>)
if(CSV2WDS_SANITIZE)
  target_compile_options(native PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
  target_link_options(native PRIVATE -fsanitize=address,undefined)
endif()

install(TARGETS native LIBRARY DESTINATION csv2wds/kernels)
