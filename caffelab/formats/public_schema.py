"""The message classes that scripts get from `caffe_pb2`: BVLC's, with the fields of the built-in forks.

Scripts parse prototxts with these, and were written for the fork that the prototxt came from. Unlike those of the
current schema, these classes never change, so any two of a script's messages can be copied into each other.
"""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ..proto import caffe_pb2
from .schema import Field, Message, new_message

# The forks' names for messages, where those do not follow from their fields' names.
_FORK_NAMES = {
    "BnParameter": "BNParameter",
    "LstmParameter": "LSTMParameter",
    "NormParameter": "NormalizeParameter",
    "PsroiPoolingParameter": "PSROIPoolingParameter",
    "RoiPoolingParameter": "ROIPoolingParameter",
}


def publish_messages() -> None:
    """Install the classes in `caffe_pb2`. Call it once, after the built-in layers have declared their fields."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(new_message("NetParameter").DESCRIPTOR.file.serialized_pb)
    _add_label_map(schema)
    pool = descriptor_pool.DescriptorPool()
    messages = pool.AddSerializedFile(schema.SerializeToString()).message_types_by_name
    for name, descriptor in messages.items():
        _export_message(name, descriptor)
    for descriptor in messages["LayerParameter"].nested_types:
        if descriptor.fields:
            _add_enum_constants(
                _export_message(_FORK_NAMES.get(descriptor.name, descriptor.name), descriptor), descriptor
            )
    # SSD declares the enum values of DetectionOutput's `code_type` in PriorBox's message.
    _add_enum_constants(vars(caffe_pb2)["PriorBoxParameter"], vars(caffe_pb2)["DetectionOutputParameter"].DESCRIPTOR)


def _export_message(name: str, descriptor: Message) -> type:
    message_class = message_factory.GetMessageClass(descriptor)
    message_class.__module__ = caffe_pb2.__name__  # so that pickle finds it
    setattr(caffe_pb2, name, message_class)
    return message_class


def _add_enum_constants(message_class: type, descriptor: Message) -> None:
    """Add class attributes such as BNParameter.INFERENCE."""
    for field in descriptor.fields:
        for enum_value in field.enum_type.values if field.enum_type else ():
            setattr(message_class, enum_value.name, enum_value.number)


def _add_label_map(schema: Message) -> None:
    """Add LabelMap, with which SSD's scripts read their class names."""
    item = schema.message_type.add(name="LabelMapItem")
    field_types = {"name": Field.TYPE_STRING, "label": Field.TYPE_INT32, "display_name": Field.TYPE_STRING}
    for number, (name, field_type) in enumerate(field_types.items(), 1):
        item.field.add(name=name, number=number, type=field_type, label=Field.LABEL_OPTIONAL)
    schema.message_type.add(name="LabelMap").field.add(
        name="item", number=1, type=Field.TYPE_MESSAGE, type_name=".caffe.LabelMapItem", label=Field.LABEL_REPEATED
    )
