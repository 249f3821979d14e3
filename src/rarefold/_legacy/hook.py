"""The one place where a stored class calls the migrations of its earlier attributes."""

from typing import Any

from rarefold._core.compact import unpacked


class ReadsOldStates:
    """A stored class whose attributes have changed. It upgrades them as it is loaded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        from rarefold._legacy.states import upgrade

        vars(self).update(unpacked(state))
        vars(self).pop("_sklearn_version", None)
        upgrade(self)
