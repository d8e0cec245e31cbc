"""Seeded mutation of bytes, text and the fields of a protobuf message."""

import re

from google.protobuf.descriptor import FieldDescriptor as Field

EDGE_INTEGERS = [
    0,
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    16,
    17,
    33,
    255,
    1000,
    4097,
    46341,
    65536,
    10**6,
    2**24 + 1,
    2**30,
    2**31 - 1,
]
EDGE_INTEGERS += [2**31, 2**32 - 1, 2**63 - 1, -1, -1, -2, -5, -(2**31), -(2**63)]
EDGE_FLOATS = [
    0,
    0,
    -0.0,
    1,
    -1,
    0.5,
    2,
    1e-45,
    1e-20,
    1e6,
    -1e6,
    1e20,
    3e38,
    -3e38,
    *map(float, ("inf", "-inf", "nan")),
]
EDGE_STRINGS = [
    "",
    " ",
    "x0",
    "y",
    "it",
    ".",
    "a\0b",
    "é\n<'\"\\",
    "n" * 5000,
    "gaussian",
    "xavier",
    "msra",
    "bilinear",
]
EDGE_STRINGS += [
    "uniform",
    "positive_unitball",
    "constant",
    "square",
    "step",
    "poly",
    "inv",
    "exp",
    "Adam",
    "RMSProp",
    "L1",
]
_TOKENS = [
    *map(str, EDGE_INTEGERS + EDGE_FLOATS),
    *"{}[]<>\"'\\#:;,\n\r\t\0é\ufeff",
    "9" * 5000,
    "0x",
    "1e",
    '"\\xff"',
    '"\\ud800"',
]


def corrupt_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 5])):
        offset, size = random.randrange(len(content) + 1), random.choice([1, 1, 2, 4, 8, 40])
        match random.randrange(8):
            case 0:
                del content[offset:]
            case 1:
                del content[offset : offset + size]
            case 2:
                content[offset:offset] = content[random.randrange(len(content) + 1) :][:size]
            case 3:
                content[offset : offset + size] = bytes([random.choice([0, 127, 128, 255])]) * size
            case 4:
                content[offset : offset + 1] = [
                    byte ^ 1 << random.randrange(8) for byte in content[offset : offset + 1]
                ]
            case _:
                content[offset : offset + size] = random.randbytes(size)
    return bytes(content)


def corrupt_text(random, text):
    """Return the bytes of `text` with tokens replaced, dropped or repeated, or with corrupt bytes."""
    if random.random() < 0.25:
        return corrupt_bytes(random, text.encode(random.choice(["utf-8", "utf-8", "utf-16"])))
    words = re.split(r"(\s+)", text)
    for _ in range(random.choice([1, 1, 2, 4])):
        words[random.randrange(len(words))] = random.choice(random.choice([_TOKENS, _TOKENS, words, [""]]))
    return "".join(words).encode()


def mutate_message(random, message, names=None):
    """Clear one field, or set it to an edge value. Fields that are already set are more likely."""
    names = [field.name for field, _ in message.ListFields()] * 3 + list(
        names or message.DESCRIPTOR.fields_by_name.keys()
    )
    if not names:
        return
    field = message.DESCRIPTOR.fields_by_name[name := random.choice(names)]
    value = getattr(message, name)
    is_repeated = hasattr(value, "extend")
    if random.random() < 0.1:
        message.ClearField(name)
    elif is_repeated and value and random.random() < 0.15:
        del value[random.randrange(len(value))]
    elif field.message_type and is_repeated:
        mutate_message(random, random.choice(value) if value and random.random() < 0.8 else value.add())
    elif field.message_type:
        mutate_message(random, value)
    elif not is_repeated:
        setattr(message, name, choose_edge_value(random, field))
    elif value and random.random() < 0.7:
        value[random.randrange(len(value))] = choose_edge_value(random, field)
    else:
        value.extend([choose_edge_value(random, field)] * random.choice([1, 1, 2, 3, 40]))


def choose_edge_value(random, field):
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return random.random() < 0.5
    if field.cpp_type == Field.CPPTYPE_STRING:
        return random.choice(EDGE_STRINGS).encode() if field.type == Field.TYPE_BYTES else random.choice(EDGE_STRINGS)
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        return random.choice(EDGE_FLOATS)
    low, high = {
        Field.CPPTYPE_INT32: (-(2**31), 2**31),
        Field.CPPTYPE_UINT32: (0, 2**32),
        Field.CPPTYPE_UINT64: (0, 2**64),
    }.get(field.cpp_type, (-(2**63), 2**63))
    return random.choice([number for number in EDGE_INTEGERS if low <= number < high])
