"""YAML in which no setting is lost in silence."""

from typing import Any

import yaml

from riley.errors import RileyError

_YAML_NULL = "tag:yaml.org,2002:null"


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and so drop a setting in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise RileyError(f"line {key.start_mark.line + 1}: key {key.value!r} is given twice")
            seen.add(str(key.value))
        # A key with nothing after it, such as a section whose lines are commented out, sets nothing.
        node.value = [(key, value) for key, value in node.value if value.value != "" or value.tag != _YAML_NULL]
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except RileyError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RileyError(f"not valid YAML: {' '.join(str(error).split())}") from None
