# Every test_*.c is a Check suite, every other .c in process/ a program that tests start, and every
# .c in bench/ a benchmark. The same goes for .cpp.

find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(check IMPORTED_TARGET check)
endif()
if(NOT check_FOUND)
  message(FATAL_ERROR "plankey's tests need Check. Install check and pkg-config (Debian).")
endif()
if(NOT PLANKEY_CLI)
  message(FATAL_ERROR "plankey's tests need PLANKEY_CLI.")
endif()

file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TESTS_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
                           TESTS_BINARY_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(test_support PUBLIC plankey_command PkgConfig::check)

# Check's macros pass optional arguments in a way that only C23 allows.
add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-gnu-zero-variadic-macro-arguments>)

file(GLOB programs CONFIGURE_DEPENDS unit/*.c unit/*.cpp process/*.c process/*.cpp bench/*.c)
foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  if(name MATCHES "^test_")
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()

# Sends the library's calls of the named functions to wrappers in the suite.
function(wrap_calls suite)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap= OUTPUT_VARIABLE options)
  target_link_options(${suite} PRIVATE ${options})
endfunction()

wrap_calls(test_directory_faults open64 read write fsync close link unlink mkdir renameat2 stat64
           lstat64 fstat64 fstatat64 utimensat flock opendir readdir64 nanosleep)
wrap_calls(test_allocation json_loadb)
wrap_calls(test_files link flock)
wrap_calls(test_redis_memory malloc calloc realloc pthread_create)

file(GLOB sources CONFIGURE_DEPENDS simulation/*.c)
add_executable(simulation ${sources})
target_link_libraries(simulation PRIVATE test_support)
wrap_calls(simulation pk_clock pk_wall_clock pk_sleep pk_random)
set(schedules 4000)
if(CMAKE_C_FLAGS MATCHES sanitize)
  set(schedules 500)
endif()
add_test(NAME simulation COMMAND simulation ${schedules})

# Without libFuzzer the targets are only compiled, so that they cannot rot.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/fuzz_*.c)
add_custom_target(fuzzers)
foreach(source IN LISTS fuzzers)
  get_filename_component(name ${source} NAME_WE)
  if(PLANKEY_FUZZERS)
    add_executable(${name} ${source})
    target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(fuzzers ${name})
endforeach()
