cmake_minimum_required(VERSION 3.21)

file(STRINGS include/plankey/base.h version REGEX "define PLANKEY_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(plankey VERSION ${version} LANGUAGES C
        DESCRIPTION "Stable keys for a sharding planner's inputs, and a cache for its plans")

include(CMakeDependentOption)
set(PLANKEY_JSON AUTO CACHE STRING "Read JSON files (needs Jansson): ON, OFF or AUTO")
cmake_dependent_option(PLANKEY_CLI "Build the plankey command (needs Jansson)"
                       ${PROJECT_IS_TOP_LEVEL} PLANKEY_JSON OFF)
option(PLANKEY_INSTALL "Add install rules for the libraries and the command" ${PROJECT_IS_TOP_LEVEL})
option(PLANKEY_EXAMPLES "Build the examples" OFF)
option(PLANKEY_PYTHON "Build the Python extension (needs Jansson)" OFF)
option(PLANKEY_TESTS "Build the tests and benchmarks (needs Check)" OFF)
option(PLANKEY_FUZZERS "With the tests, build the fuzzers (needs clang)" OFF)
option(PLANKEY_WERROR "Treat warnings as errors" OFF)
set(PLANKEY_REDIS AUTO CACHE STRING "Build the Redis store (needs hiredis): ON, OFF or AUTO")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# So that libraries outside the system's folders, such as conda's, are found after installing.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
                    $<$<BOOL:${PLANKEY_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(src/cmake/dependencies.cmake)
include(src/cmake/library.cmake)

if(PLANKEY_CLI OR PLANKEY_PYTHON)
  include(src/cmake/command.cmake)
endif()
if(PLANKEY_INSTALL OR NOT PROJECT_IS_TOP_LEVEL)
  include(src/cmake/install.cmake)
endif()
if(PLANKEY_PYTHON)
  add_subdirectory(src/python)
endif()
if(PLANKEY_EXAMPLES OR PLANKEY_TESTS)
  include(src/cmake/cxx.cmake)
endif()
if(PLANKEY_EXAMPLES)
  add_subdirectory(examples)
endif()
if(PLANKEY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
