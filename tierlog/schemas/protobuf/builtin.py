"""The files that a Protobuf schema may import without a reference, as in Confluent's registry."""

import functools
import importlib

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

_GOOGLE = {
    "protobuf": "any source_context type api descriptor duration empty field_mask struct "
    "timestamp wrappers",
    "type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng "
    "localized_text money month phone_number postal_address quaternion timeofday",
}
_DECIMAL = """
    name: "confluent/type/decimal.proto" package: "confluent.type" syntax: "proto3"
    message_type {
      name: "Decimal"
      field { name: "value" number: 1 label: LABEL_OPTIONAL type: TYPE_BYTES }
      field { name: "precision" number: 2 label: LABEL_OPTIONAL type: TYPE_UINT32 }
      field { name: "scale" number: 3 label: LABEL_OPTIONAL type: TYPE_INT32 }
    }
"""
_META = """
    name: "confluent/meta.proto" package: "confluent" syntax: "proto3"
    dependency: "google/protobuf/descriptor.proto"
    message_type {
      name: "Meta"
      field { name: "doc" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
      field { name: "params" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE
              type_name: ".confluent.Meta.ParamsEntry" }
      field { name: "tags" number: 3 label: LABEL_REPEATED type: TYPE_STRING }
      nested_type {
        name: "ParamsEntry" options { map_entry: true }
        field { name: "key" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
        field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_STRING }
      }
    }
""" + "".join(
    f"""extension {{
      name: "{owner}_meta" extendee: ".google.protobuf.{owner.title().replace("_", "")}Options"
      number: 1088 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".confluent.Meta"
    }}"""
    for owner in ("file", "message", "field", "enum", "enum_value")
)


@functools.cache
def builtin_files() -> dict[str, FileDescriptorProto]:
    """By name, each after those that it imports."""
    modules = [
        importlib.import_module(f"google.{package}.{name}_pb2")
        for package, names in _GOOGLE.items()
        for name in names.split()
    ]
    files = [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]
    files += [text_format.Parse(text, FileDescriptorProto()) for text in (_DECIMAL, _META)]
    return {file.name: file for file in files}
