cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(weft 0.2 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE weft::weft)
