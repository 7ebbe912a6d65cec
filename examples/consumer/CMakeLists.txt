cmake_minimum_required(VERSION 3.21)
project(consumer C)

# In place of find_package, a checkout can be embedded: add_subdirectory(path/to/plankey plankey).
if(NOT TARGET plankey::plankey)
  find_package(plankey 1.0 REQUIRED)
endif()

add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE plankey::plankey) # or plankey::static
