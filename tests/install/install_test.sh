#!/usr/bin/env bash
# Installs a finished build outside the checkout, and classifies the demo picture by each route.
set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
build=$1
compiler=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
model=$source/examples/fashion/model
picture=$source/examples/fashion/sneaker.png

cmake --install "$build" --prefix prefix > /dev/null
prefix/bin/runnel run "$model" --feed "picture=@$picture" | grep Sneaker

cmake -S "$source/examples/classify" -B by_cmake -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" \
  -DCMAKE_CXX_COMPILER="$compiler" > /dev/null
cmake --build by_cmake > /dev/null
by_cmake/classify "$model" "$picture" | grep Sneaker

PKG_CONFIG_PATH=$(dirname "$(find "$scratch/prefix" -name runnel.pc)")
export PKG_CONFIG_PATH
# shellcheck disable=SC2046 # The flags are split on purpose.
"$compiler" -std=c++20 "$source/examples/classify/classify.cc" $(pkg-config --cflags --libs runnel) -o by_pkg_config
LD_LIBRARY_PATH=$PKG_CONFIG_PATH/.. ./by_pkg_config "$model" "$picture" | grep Sneaker
