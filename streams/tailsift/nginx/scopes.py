"""nginx's blocks, and what each inherits.

A block that has any `access_log`, `error_page` or `auth_request` of its own inherits none of that name. So
adding one can hide the site's own, and the site's own can hide tailsift's.
"""

from collections.abc import Iterator

from tailsift.nginx.config import Config, Directive

CHECK_PATH, CHALLENGE_LOCATION = "/.tailsift/check", "@tailsift_401"
_BLOCKS = ("server", "location", "if", "limit_except")
_UPSTREAMS = ("proxy", "fastcgi", "uwsgi", "scgi", "grpc")


class Scope:
    """The http block, or a block in it that handles requests."""

    def __init__(self, config: Config, directive: Directive, parent: "Scope | None" = None) -> None:
        self.directive, self.parent, self.contents = directive, parent, config.inside(directive)
        self.children = [
            Scope(config, each, self)
            for each in self.contents
            if each.name in _BLOCKS and each.block is not None
        ]

    @classmethod
    def of_http(cls, config: Config) -> "Scope":
        list(config.walk())  # This refuses a file that includes itself.
        return cls(config, config.http)

    def own(self, name: str) -> list[Directive]:
        return [each for each in self.contents if each.name == name]

    def inherited(self, name: str) -> list[Directive]:
        return self.parent.effective(name) if self.parent else []

    def effective(self, name: str) -> list[Directive]:
        return self.own(name) or self.inherited(name)

    def value(self, name: str) -> str:
        """The first argument of a directive that a block can have only once, or `off`."""
        return next((each.args[0] for each in self.effective(name) if each.args), "off")

    def descendants(self) -> Iterator["Scope"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    @property
    def names(self) -> list[str]:
        return [name for each in self.own("server_name") for name in each.args]

    @property
    def title(self) -> str:
        if self.directive.name == "server":
            name = next(filter(None, self.names), "a server with no name")
        else:
            name = " ".join([self.directive.name, *self.directive.args])
        return f"{name} ({self.directive.place})"

    @property
    def only_returns(self) -> bool:
        """`return` comes before `auth_request`, so such a block costs little and is never checked."""
        return bool(self.own("return"))

    @property
    def is_location(self) -> bool:
        return self.directive.name == "location"

    @property
    def admits_other_methods(self) -> bool:
        """Whether it is a `limit_except` that lets requests on. They skip their location's `set` lines."""
        denies_all = [(each.name, *each.args) for each in self.contents] == [("deny", "all")]
        return self.directive.name == "limit_except" and not denies_all

    def sets(self, variable: str) -> bool:
        return any(each.args[:1] == (variable,) for each in self.own("set"))

    @property
    def is_tailsifts(self) -> bool:
        return any(each.startswith(("/.tailsift/", "@tailsift_")) for each in self.directive.args)


def is_off(logs: list[Directive]) -> bool:
    return any(each.args[:1] == ("off",) for each in logs)


def interception(scope: Scope) -> Directive | None:
    """The directive by which nginx's error pages replace those of the block's application."""
    for kind in _UPSTREAMS:
        if scope.own(f"{kind}_pass") and scope.value(f"{kind}_intercept_errors") == "on":
            return scope.effective(f"{kind}_intercept_errors")[0]
    return None


def page_for_401(scope: Scope) -> Directive | None:
    """nginx takes the first that lists the status."""
    return next((each for each in scope.effective("error_page") if "401" in each.args[:-1]), None)


def shows_challenge(page: Directive | None) -> bool:
    return page is not None and page.args[-1] == CHALLENGE_LOCATION
