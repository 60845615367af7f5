cmake_minimum_required(VERSION 3.21)
project(host C CXX)
find_package(attn 0.1 REQUIRED)
include(../hosts.cmake)
