#!/usr/bin/env bash
# Runs session.c and building.c on Runnel's C library: compare.sh BUILD [TENSORFLOW]. With the folder of TensorFlow's
# Python package, they are compiled against TensorFlow's header, and run on both libraries.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
root=$here/../..
library=$(realpath "$1")/tensorflow
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

protoc -Irunnel/proto="$root/proto" --encode=runnel.proto.GraphDef runnel/proto/graph.proto < "$here/graph.pbtxt" > "$scratch/graph.pb"
flags=(-I"$root/src" -DONLY_RUNNEL -DC_API_HEADER='"capi/c_api.h"')
[[ $# == 1 ]] || flags=(-isystem "$2/include" -DC_API_HEADER='"tensorflow/c/eager/c_api.h"')
# Links each program with the libraries that are named, from the folder $1.
check() {
  for program in session building; do
    cc -std=c11 -Wall -Werror "${flags[@]}" "$here/$program.c" -L"$1" "${@:2}" -o "$scratch/$program"
    LD_LIBRARY_PATH=$1 "$scratch/$program" "$root/examples/fashion/model" "$root/examples/fashion/sneaker.png" \
      "$scratch/graph.pb" | diff "$here/$program.txt" -
  done
}

check "$library" -ltensorflow
check "$library" -ltensorflow_framework
cc -Wall -Werror -I"$root/src" "$here/reload.c" -ldl -o "$scratch/reload"
"$scratch/reload" "$library/libtensorflow.so.2" "$library/../librunnel.so" "$root/examples/fashion/model"
# The package holds the C API in its C++ library.
[[ $# == 1 ]] || check "$2" -l:libtensorflow_cc.so.2 -l:libtensorflow_framework.so.2 -Wl,--allow-shlib-undefined
echo "the outputs are as expected"
