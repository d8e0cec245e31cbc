"""Reading an enum setting by name."""

from ..formats.schema import Message


def get_choice(settings: Message, field_name: str) -> str:
    """Return the name of the value that the enum field `field_name` has in `settings`."""
    enum_type = settings.DESCRIPTOR.fields_by_name[field_name].enum_type
    return enum_type.values_by_number[getattr(settings, field_name)].name
