# C++, for the tests and one example. The library itself needs no C++ compiler.

# The tests link C++ with C that may be sanitized, so unless told otherwise, C++ follows C.
if(PLANKEY_TESTS)
  if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND CMAKE_C_COMPILER_ID STREQUAL Clang)
    set(CMAKE_CXX_COMPILER clang++)
  endif()
  enable_language(CXX)
  if(NOT CMAKE_CXX_FLAGS)
    set(CMAKE_CXX_FLAGS "${CMAKE_C_FLAGS}")
  endif()
else()
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
  endif()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
