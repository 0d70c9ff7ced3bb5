"""Lets a result show itself in a notebook without knowing how: `ui` registers that."""

from functools import singledispatch


@singledispatch
def to_html(result: object) -> str | None:
    return None


class HtmlRepr:
    def _repr_html_(self) -> str | None:
        return to_html(self)


class HtmlReprList[Item](HtmlRepr, list[Item]):
    pass
