"""The protobuf schema, and the message classes in caffe_pb2."""

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from caffelab.proto import caffe_pb2


def test_schema_matches_bvlc_caffe(shared):
    schema, rows = FileDescriptorProto.FromString(caffe_pb2.DESCRIPTOR.serialized_pb), set()
    enums = [(enum.name, enum) for enum in schema.enum_type]
    for message in schema.message_type:
        enums += [(f"{message.name}.{enum.name}", enum) for enum in message.enum_type]
        for field in message.field:
            label = FieldDescriptorProto.Label.Name(field.label)[6:].lower() + " packed" * field.options.packed
            type_name = (
                field.type_name.removeprefix(".caffe.") or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            )
            rows.add((message.name, field.name, str(field.number), label, type_name, field.default_value))
    rows |= {
        (name, value.name, str(value.number), "enum value", "", "") for name, enum in enums for value in enum.value
    }
    lines = (shared / "caffe-schema.tsv").read_text().replace('"', "").splitlines()[1:]
    assert rows == {tuple(line.split("\t")) for line in lines}


def test_fork_messages_have_their_original_names():
    spec = caffe_pb2.LayerParameter(norm_param=caffe_pb2.NormalizeParameter(across_spatial=False))
    spec.bn_param.bn_mode = caffe_pb2.BNParameter.INFERENCE
    spec.detection_output_param.code_type = caffe_pb2.PriorBoxParameter.CENTER_SIZE
    assert {"false", "INFERENCE", "CENTER_SIZE"} <= set(str(spec).split())
