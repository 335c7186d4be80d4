#!/usr/bin/env bash
# Runs session.c on Runnel's C library: compare.sh BUILD [TENSORFLOW]. With the folder of TensorFlow's Python package,
# it is compiled against TensorFlow's header, and run on both libraries.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
root=$here/../..
library=$(realpath "$1")/tensorflow
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

protoc -Irunnel/proto="$root/proto" --encode=runnel.proto.GraphDef runnel/proto/graph.proto < "$here/graph.pbtxt" > "$scratch/graph.pb"
check() {
  LD_LIBRARY_PATH=$1 "$scratch/session" "$root/examples/fashion/model" "$root/examples/fashion/sneaker.png" \
    "$scratch/graph.pb" | diff "$here/expected.txt" -
}

flags=(-I"$root/src" -DC_API_HEADER='"capi/c_api.h"')
[[ $# == 1 ]] || flags=(-I"$2/include" -DC_API_HEADER='"tensorflow/c/c_api.h"')
cc -std=c11 -Wall -Werror "${flags[@]}" "$here/session.c" -L"$library" -ltensorflow -o "$scratch/session"
check "$library"
cc -Wall -Werror -I"$root/src" "$here/reload.c" -ldl -o "$scratch/reload"
"$scratch/reload" "$library/libtensorflow.so.2" "$library/../librunnel.so" "$root/examples/fashion/model"
if [[ $# == 2 ]]; then
  # The package holds the C API in its C++ library.
  cc -std=c11 "${flags[@]}" "$here/session.c" -L"$2" -l:libtensorflow_cc.so.2 -l:libtensorflow_framework.so.2 \
    -Wl,--allow-shlib-undefined -o "$scratch/session"
  check "$2"
fi
echo "the outputs are as expected"
