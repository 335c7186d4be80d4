"""Writes the descriptors of TensorFlow's graph.proto and all that it imports, and prints their names: descriptors.py FILE"""

import pathlib
import sys

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from tensorflow.core.framework import graph_pb2

files = [graph_pb2.DESCRIPTOR]
for file in files:
    files += [imported for imported in file.dependencies if imported not in files]
descriptors = FileDescriptorSet()
for file in files:
    file.CopyToProto(descriptors.file.add())
pathlib.Path(sys.argv[1]).write_bytes(descriptors.SerializeToString())
print(*(file.name for file in files), sep=";")
