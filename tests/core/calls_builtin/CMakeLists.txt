cmake_minimum_required(VERSION 3.25)
project(mixed LANGUAGES CXX)
find_package(opweld REQUIRED)
opweld_add_library(mixed SOURCES mixed.cpp LIBRARIES opweld::ops)
