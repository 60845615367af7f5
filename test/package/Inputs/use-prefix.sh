#!/usr/bin/env bash
# Uses the installation under $1 as a user would, in the current folder.
set -euxo pipefail
examples=$1/share/doc/attn/docs/examples
"$1/bin/attn-opt" "$examples/sliding-window.ir" -o out.hsaco
"$1/bin/attn-run" out.hsaco --device=emu

PKG_CONFIG_PATH=$(dirname "$(find "$1"/lib* -name attn.pc)")
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs attn)
cc -std=c11 -Wall -Wextra -Werror "$examples/host.c" "${flags[@]}" -o host-c
c++ -std=c++17 -Wall -Wextra -Werror -x c++ "$examples/host.c" "${flags[@]}" -o host-cpp
./host-c
./host-cpp
