add_executable(greedy_planner greedy/main.c greedy/planner.c)
target_link_libraries(greedy_planner PRIVATE plankey::plankey)

if(CMAKE_CXX_COMPILER_LOADED)
  add_executable(pipeline_planner pipeline/main.cpp)
  target_link_libraries(pipeline_planner PRIVATE plankey::plankey)
endif()

add_subdirectory(consumer)
