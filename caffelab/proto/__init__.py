"""Caffe's protobuf messages, as `caffe_pb2`."""
