"""Following a user's class when the cell or the module that defines it runs again."""

import inspect
from typing import Any


class ClassReference:
    """`latest` is `definition`, until its global name is bound to another subclass of `base` with that name."""

    def __init__(self, definition: type, base: type) -> None:
        self.latest: Any = definition
        self._base, self._path = base, definition.__qualname__.split(".")
        methods = (
            inspect.unwrap(getattr(definition, name))
            for name in ("forward", "backward", "__init__")
            if name in vars(definition)
        )
        self._namespace: dict[str, Any] = next((x.__globals__ for x in methods if inspect.isfunction(x)), {})
        self._binding = self._look_up()

    def update(self) -> bool:
        """Take the present definition as `latest`, and return whether it has changed."""
        if (binding := self._look_up()) is self._binding:
            return False
        self._binding = binding
        is_same_name = isinstance(binding, type) and binding.__qualname__ == self.latest.__qualname__
        if not is_same_name or not issubclass(binding, self._base):
            return False
        self.latest = binding
        return True

    def _look_up(self) -> Any:
        binding = self._namespace.get(self._path[0])
        for name in self._path[1:]:
            binding = getattr(binding, name, None)
        return binding
